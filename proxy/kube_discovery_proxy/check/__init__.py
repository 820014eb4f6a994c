"""`plan` and `scan`, which find what stands in the way of an upgrade."""
