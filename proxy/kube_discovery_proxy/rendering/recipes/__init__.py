"""How Argo CD and Flux each turn their objects into runs of helm and kustomize."""
