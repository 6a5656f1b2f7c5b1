"""Input formats. `base` defines the `Reader` protocol, and `registry` lists the reader of every format."""
