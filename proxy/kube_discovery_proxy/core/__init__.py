"""The rules of the proxy, as values and functions. Nothing here does I/O."""
