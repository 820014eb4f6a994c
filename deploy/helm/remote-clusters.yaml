# Covers Argo CD's remote clusters too. Pass it after your values; see docs/remote-clusters.md.
controller:
  podAnnotations:
    # Globs on a cluster Secret's name or server, separated by commas.
    kube-discovery-proxy/remote-clusters: "*"
