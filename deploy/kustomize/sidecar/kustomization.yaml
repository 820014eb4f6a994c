# The proxy as an ordinary container, for any release of Kubernetes.
# Your own kustomization sets the image; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components: [../common]
patches:
  - path: sidecar.yaml
