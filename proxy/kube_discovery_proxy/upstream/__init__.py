"""Transport to an apiserver, and nothing else."""
