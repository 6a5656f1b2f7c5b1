"""Studies train many configs on the same data: `compare` ranks a grid of them, and `tune` searches for the best."""
