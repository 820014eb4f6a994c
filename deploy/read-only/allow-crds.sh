#!/bin/sh
# Lets the account of role.yaml read the objects of each CRD that the cluster has now.
# RBAC cannot say "all but Secrets", so the groups must be named. Run this again after you install
# a new vendor. Its arguments go to kubectl, as in `allow-crds.sh --context prod`.
set -eu
name=kube-discovery-proxy-plan
groups=$(kubectl "$@" get crds --output jsonpath='{range .items[*]}"{.spec.group}",{end}')
kubectl "$@" apply --filename - <<END
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $name-crds}
rules:
  - {apiGroups: [$groups apiextensions.k8s.io], resources: ["*"], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: $name-crds}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $name-crds}
subjects:
  - {kind: ServiceAccount, name: $name, namespace: default}
END
