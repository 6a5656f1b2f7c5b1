"""Reading files into graphs, describing them as text, and caching features. Importing it loads no torch."""
