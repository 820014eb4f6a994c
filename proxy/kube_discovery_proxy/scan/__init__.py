"""The checks of `scan`, which judge files with no cluster."""
