# A JSON patch that covers Argo CD's remote clusters too. Apply it after patch.yaml; see
# docs/remote-clusters.md.
- {op: test, path: /spec/controller/sidecarContainers/0/name, value: discovery-proxy}
- op: add
  path: /spec/controller/sidecarContainers/0/env/-
  # Globs on a cluster Secret's name or server, separated by commas.
  value: {name: KUBE_DISCOVERY_PROXY_REMOTE_CLUSTER, value: "*"}
