"""report.html. `builder` measures a run into report.json, and `rendering` draws the page from the saved files alone."""
