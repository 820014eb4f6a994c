"""The checks of `plan`, one to a file. `planning` lists them."""
