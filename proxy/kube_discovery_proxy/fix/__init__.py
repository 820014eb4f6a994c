"""`fix`, which rewrites the manifests that `scan` finds."""
