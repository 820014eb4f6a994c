# Covers Argo CD's remote clusters too. List it after the sidecar; see docs/remote-clusters.md.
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
          spec:
            # To name it moves it to the front, where the next patch finds it.
            containers: [{name: argocd-application-controller}]
  - target: {group: apps, name: argocd-application-controller}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/name, value: argocd-application-controller}
      # The context is in the sidecar's kubeconfig, so this fails the build without the sidecar.
      - {op: test, path: /spec/template/spec/initContainers/0/name, value: discovery-proxy-init}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --context=argocd-settings}
