# GKE has paused the upgrade to 1.25, or AKS refuses it, over calls to removed APIs.
# Set your own target, and let `plan` tell you which rules it needs.
mode: preferred
targetVersion: "1.25"

# What applications use today keeps syncing while their manifests are rewritten.
keepInUse: true

# PodSecurityPolicy has no other version, so only a rule stops the sweep.
# Argo CD then no longer syncs or prunes it: delete those objects yourself.
exclude:
  - policy/v1beta1/PodSecurityPolicy

# Once `plan` exits 0, `removed` also keeps hard-coded calls out of the cloud's count.
deny: none
