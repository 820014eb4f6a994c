# The proxy as an ordinary container, for Kubernetes 1.21 and later.
# Your own kustomization sets the image; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../common]

patches:
  - target: {kind: Parts, name: kube-discovery-proxy}
    patch: |
      - {op: remove, path: /sidecar/restartPolicy}
      # The kubelet signals all ordinary containers at once, and the controller must stop first.
      - {op: add, path: /sidecar/args/-, value: --shutdown-delay=10}

replacements:
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: sidecar}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.containers.[name=new-entry]"]
