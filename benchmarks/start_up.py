"""The fast commands compared with `import torch`: python -m benchmarks.start_up [GRAPH] [key=value ...]"""

import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.datasets import format_table_overrides
from benchmarks.measurement import NODELORE_COMMAND, measure_command, print_row


def main(graph: str = "cora-text", *overrides: str, round_count: int = 5) -> None:
    """Print each command's median time over `round_count` runs on `graph`, with the config `overrides`."""
    arguments = [*format_table_overrides(graph), *overrides]
    commands = {
        '`python -c "import torch"`': [sys.executable, "-c", "import torch"],
        "`nodelore --help`": [*NODELORE_COMMAND, "--help"],
        f"`nodelore inspect` of {graph}": [*NODELORE_COMMAND, "inspect", *arguments],
        f"`nodelore featurize` of {graph}, cached": [*NODELORE_COMMAND, "featurize", *arguments],
    }
    with TemporaryDirectory() as directory:
        rounds = [
            [measure_command(command, Path(directory))["seconds"] for command in commands.values()]
            for _ in range(round_count + 1)
        ]
    medians = list(map(median, zip(*rounds[1:], strict=True)))  # The first round only fills the caches.
    print_row("Command", "Seconds", "Of `import torch`", header=True)
    for title, seconds in zip(commands, medians, strict=True):
        print_row(title, f"{seconds:.2f}", f"{seconds / medians[0]:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
