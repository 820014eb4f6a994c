# Covers Argo CD's remote clusters too. Pass it after values.yaml; see docs/remote-clusters.md.
controller:
  podAnnotations:
    # Globs on a cluster Secret's name or server, separated by commas.
    kube-discovery-proxy/remote-clusters: "*"
  # Helm replaces this list: if you set it yourself, put both sets of entries in one file.
  extraArgs: [--context=argocd-settings]
