"""The checks of `--base`. Only what a change brings blocks."""
