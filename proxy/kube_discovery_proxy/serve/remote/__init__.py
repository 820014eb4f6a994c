"""Argo CD's remote clusters: their Secrets, the route on which those are changed, and CONNECT."""
