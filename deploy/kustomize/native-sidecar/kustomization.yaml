# The proxy as a native sidecar, for Kubernetes 1.29 and later.
# Your own kustomization sets the image; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../common]

replacements:
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: sidecar}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.initContainers.[name=new-entry]"]
