"""`nodelore demo`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nodelore.cli.jobs import train


def run_demo(
    *overrides: str,
    output_directory: Annotated[Path, Parameter(name="--folder")] = Path("nodelore-demo"),
    prefect: bool = True,
) -> None:
    """Write a graph of SciPy's functions as two CSV files and a config, and train on them.

    Args:
        overrides: key=value changes to the config, such as model=cen-dgcnn.
        output_directory: The directory for the files and the run.
        prefect: Run as a Prefect flow.
    """
    from nodelore.runs.demo import write_demo

    config = write_demo(output_directory)
    train(str(config), *overrides, prefect=prefect)
    print(f"Next: copy {config}, point it at your own tables, and run `nodelore train` on it.")
