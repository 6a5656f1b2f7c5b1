"""Renders saved runs, or a comparison, as one HTML file with no script and no external resource."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, UndefinedError

from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.storage import is_directory, write_atomically
from nodelore.runs.report import figures, formatting
from nodelore.runs.report.history import describe_generalisation_gap
from nodelore.runs.report.saved_run import JSON_FILES, SavedRun, find_differing_settings
from nodelore.runs.report.sections import SECTIONS
from nodelore.runs.report.sections.base import Section
from nodelore.runs.scores import format_score
from nodelore.runs.store import open_store, read_json, translate_parse_errors
from nodelore.runs.yaml_files import dump_yaml

REPORT_PAGE = "report.html"

_GENERATOR_TAG = '<meta name="generator" content="nodelore">'
_INPUT_FILES = ("config.yaml", *JSON_FILES, "history.parquet", "model/featurizers.json", "comparison.json")


def write_report(run_directories: Sequence[Path], output_path: Path | None = None) -> list[Path]:
    """Render saved runs or a comparison, and return the paths that were written.

    Args:
        run_directories: Local paths or URLs. Several runs are shown side by side.
        output_path: The HTML file. By default it is in the run's directory or, for several, the working directory.
    """
    if not run_directories:
        raise ConfigError("No run is given. Name the `output` directory of `nodelore train` or `nodelore compare`.")
    if output_path and (output_path.suffix.lower() not in (".html", ".htm") or is_directory(output_path)):
        raise ConfigError(f"Cannot write a report to {output_path}. Give a file name that ends in .html.")
    with ExitStack() as stack:
        snapshots = [stack.enter_context(open_store(path).open_snapshot(*_INPUT_FILES)) for path in run_directories]
        stack.enter_context(translate_parse_errors(" or ".join(map(str, run_directories)), UndefinedError))
        if len(snapshots) == 1:
            return list(_write_directory_pages(run_directories[0], snapshots[0], output_path))
        runs = list(map(SavedRun.from_directory, snapshots, _derive_run_names(run_directories)))
        return [write_runs_report(runs, output_path or _check_replaceable_page(Path(REPORT_PAGE)))]


def _write_directory_pages(directory: Path, snapshot: Path, output_path: Path | None) -> Iterator[Path]:
    has_model, has_comparison = (snapshot / "model").is_dir(), (snapshot / "comparison.json").is_file()
    if has_model or not has_comparison:
        yield write_runs_report([SavedRun.from_directory(snapshot)], output_path or directory / REPORT_PAGE)
    if has_comparison and not (has_model and output_path):
        path = output_path or directory / ("comparison.html" if has_model else REPORT_PAGE)
        yield write_comparison_report(read_json(snapshot / "comparison.json"), path)


def write_runs_report(runs: Sequence[SavedRun], path: Path) -> Path:
    """Render `runs` to `path`, and return it."""
    return _write_page(
        path,
        "runs.html",
        headline=formatting.format_run_headline(runs[0])
        if len(runs) == 1
        else formatting.format_ranking_headline(runs),
        runs=runs,
        differences=find_differing_settings(runs),
        panels_by_section={section: list(_render_panels(section, runs)) for section in SECTIONS},
    )


def write_comparison_report(comparison: dict[str, Any], path: Path) -> Path:
    """Render `comparison`, the contents of comparison.json, to `path`, and return it."""
    return _write_page(path, "comparison.html", **comparison)


def _render_panels(section: Section, runs: Sequence[SavedRun]) -> Iterator[dict[str, Any]]:
    """Yield the title and HTML of the panel for each run, or each graph of a run, that has the section's data."""
    functions = {function.__name__: function for function in section.template_functions}
    for run in runs:
        graph_data = {name: run.metrics["graphs"][name] | data for name, data in run.report_data["graphs"].items()}
        for graph_name, data in ({"": run.report_data} if section.run_measure else graph_data).items():
            if len(data.get(section.key) or ()) >= section.min_length:
                html = _create_environment().from_string(section.template).render(functions, run=run, data=data)
                title = " · ".join(filter(None, [run.name, graph_name if len(run.config["graphs"]) > 1 else ""]))
                yield {"name": title, "html": html}


def _write_page(path: Path, template_name: str, /, **context: Any) -> Path:
    write_atomically(path, _create_environment().get_template(template_name).render(context).encode(errors="replace"))
    return path


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("nodelore.runs.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "pluralize": formatting.format_count,
        "duration": formatting.format_duration,
        "featurizers": formatting.format_featurizers,
        "metric": formatting.format_metric_name,
        "metric_value": formatting.format_metric_value,
        "model": formatting.format_model_name,
        "number": "{:,}".format,
        "percent": formatting.format_percent,
        "role": formatting.ROLE_NAMES.__getitem__,
        "score": format_score,
        "yaml": dump_yaml,
    }
    environment.globals |= {
        "figures": figures,
        "describe_generalisation_gap": describe_generalisation_gap,
        "macros": environment.get_template("macros.html").module,
    }
    return environment


def _derive_run_names(directories: Sequence[Path]) -> list[str]:
    """Return each directory's path relative to their common parent."""
    paths = [Path("/", str(directory.resolve())) for directory in directories]  # A URL is treated as a path here.
    common_parent = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(common_parent).as_posix() for path in paths]


def _check_replaceable_page(path: Path) -> Path:
    """Return the default output `path`, unless writing it would overwrite a file that is not a report."""
    if path.exists() and _GENERATOR_TAG not in path.read_text(encoding="utf-8", errors="replace"):
        raise ConfigError(f"{path.resolve()} exists and is not a nodelore report. Choose another file with --output.")
    return path
