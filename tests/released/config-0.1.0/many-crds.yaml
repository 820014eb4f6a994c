# Crossplane, Config Connector or ACK: thousands of kinds, each of which costs a watch.
# Exclude only what no application holds: Argo CD neither syncs nor prunes a hidden kind.
mode: preferred
keepInUse: true

exclude:
  - "*.upbound.io"
  - metrics.k8s.io
  # An entry of Argo CD's resource.exclusions can be pasted as it is.
  - apiGroups: [cilium.io]
    kinds: [CiliumIdentity, CiliumEndpoint]
    clusters: ["*"]

# keep comes before exclude.
keep:
  - s3.aws.upbound.io

# A vendor's coming removals are flagged like those of Kubernetes.
removals:
  - api: external-secrets.io/v1beta1
    replacement: external-secrets.io/v1
