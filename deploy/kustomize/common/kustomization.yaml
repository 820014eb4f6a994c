# What both kinds of sidecar need. Use ../native-sidecar or ../sidecar, not this.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

# The name gets a hash of the content, so a new policy restarts the pod.
configMapGenerator:
  - name: kube-discovery-proxy
    files: [policy.yaml]

patches:
  - path: controller.yaml
