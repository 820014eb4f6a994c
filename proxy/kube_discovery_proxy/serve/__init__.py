"""The proxy: its listeners, its handler, and what it knows of each cluster."""
