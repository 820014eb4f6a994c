# Covers Argo CD's remote clusters too. List it beside the sidecar; see docs/remote-clusters.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {group: apps, name: argocd-application-controller}
    patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: argocd-application-controller}
      spec:
        template:
          metadata:
            annotations:
              # Globs on a cluster Secret's name or server, separated by commas.
              kube-discovery-proxy/remote-clusters: "*"
