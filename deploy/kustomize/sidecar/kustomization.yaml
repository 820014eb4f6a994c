# The proxy as an ordinary container, for any release of Kubernetes.
# Your own kustomization sets the image; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components: [../common]
patches:
  - target: {group: apps, name: argocd-application-controller}
    patch: |
      - {op: test, path: /spec/template/spec/initContainers/1/name, value: discovery-proxy}
      - {op: remove, path: /spec/template/spec/initContainers/1/restartPolicy}
      # The kubelet signals all ordinary containers at once, and the controller must stop first.
      - {op: add, path: /spec/template/spec/initContainers/1/args/-, value: --shutdown-delay=10}
      - {op: move, from: /spec/template/spec/initContainers/1, path: /spec/template/spec/containers/0}
