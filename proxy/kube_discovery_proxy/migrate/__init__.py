"""`migrate`, which moves what a cluster has stored off old versions."""
