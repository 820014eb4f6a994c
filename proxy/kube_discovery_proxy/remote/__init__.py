"""Argo CD's remote clusters: their Secrets, the changed view of those, and CONNECT."""
