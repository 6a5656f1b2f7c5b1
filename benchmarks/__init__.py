"""Speed and accuracy compared with peer libraries. Run a benchmark with `python -m benchmarks.NAME`."""
