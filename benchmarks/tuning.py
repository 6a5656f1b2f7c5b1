"""Test accuracy after `tune` on the public splits of the text graphs in NODELORE_DATA, over five seeds.

python -m benchmarks.tuning [GRAPH ...] [--trials N] [--deep ENCODER ...]
"""

import argparse
import logging

import nodelore
from benchmarks.datasets import read_dataset
from benchmarks.experiments import RESULTS_DIRECTORY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=["cora-text", "citeseer-text"])
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--deep", nargs="+", help="encoders to search over; if omitted, only the default encoder")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("nodelore.runs.studies").setLevel(logging.INFO)
    for name in options.graphs:
        graph = read_dataset(name, split="split")
        space = {"deep": options.deep} if options.deep else {}
        output = RESULTS_DIRECTORY / f"tuning-{name}"
        print(
            nodelore.tune({name: graph}, space, trials=options.trials, seeds=[0, 1, 2, 3, 4], output=output), flush=True
        )


if __name__ == "__main__":
    main()
