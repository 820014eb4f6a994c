"""What would be applied, given these APIs? It is answered for live objects and for files alike.

    trees, fetching    files: of a folder, a commit, or a chart from a repository
    helm, kustomize    the real programs, run on copies of those files
    renderer           both of them, side by side, with equal work done once
    recipes/           how Argo CD and Flux each turn their objects into such runs
    repository         all that one tree deploys, and where

Nothing that is read here is trusted, and nothing that a program says is passed on.
"""
