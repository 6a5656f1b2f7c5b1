"""`nodelore report`."""

from typing import Annotated

from cyclopts import Parameter


def render_report(*runs: str, output: Annotated[str | None, Parameter(alias="-o")] = None) -> None:
    """Write report.html again for a run or a comparison, or show several runs side by side.

    Args:
        runs: The `output` directories, or their URLs. Their data files are not needed.
        output: The .html file to write. By default report.html: in the directory of one run, or here for several.
    """
    from nodelore.pipeline.paths import to_path
    from nodelore.runs.report.rendering import write_report

    for report_path in write_report(list(map(to_path, runs)), to_path(output) if output else None):
        print(f"Saved the report in {report_path}")
