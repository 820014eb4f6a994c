# What both kinds of sidecar need. Use ../native-sidecar or ../sidecar, not this.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

# The name gets a hash of the content, so a new policy restarts the pod.
configMapGenerator:
  - name: kube-discovery-proxy
    files: [policy.yaml]

patches:
  # A patch with a target passes in silence when nothing matches. This one fails the build.
  - patch: |
      {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: argocd-application-controller}}
  # With dynamic cluster distribution, the controller is a Deployment beside an empty StatefulSet.
  - path: controller.yaml
    target: {group: apps, name: argocd-application-controller}
  - path: sidecar.yaml
    target: {group: apps, name: argocd-application-controller}
