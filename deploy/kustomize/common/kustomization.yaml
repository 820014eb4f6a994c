# What both kinds of sidecar need. Use ../native-sidecar or ../sidecar, not this.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [sidecar.yaml]

# The name gets a hash of the content, so a new policy restarts the pod.
configMapGenerator:
  - name: kube-discovery-proxy
    files: [policy.yaml]

patches:
  # With no target, this fails the build if there is no such StatefulSet.
  - patch: |
      {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: argocd-application-controller}}

# Each replacement makes `new-entry` at the end of a list, and overwrites it. A patch would add at the
# front, and your own JSON patches, which count entries, would then change the wrong one.
# With dynamic cluster distribution, the controller is a Deployment beside an empty StatefulSet.
replacements:
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: env.0}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.containers.[name=argocd-application-controller].env.[name=new-entry]"]
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: env.1}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.containers.[name=argocd-application-controller].env.[name=new-entry]"]
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: env.2}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.containers.[name=argocd-application-controller].env.[name=new-entry]"]
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: volumeMounts.0}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.containers.[name=argocd-application-controller].volumeMounts.[name=new-entry]"]
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: volumeMounts.1}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.containers.[name=argocd-application-controller].volumeMounts.[name=new-entry]"]
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: volumes.0}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.volumes.[name=new-entry]"]
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: volumes.1}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.volumes.[name=new-entry]"]
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: volumes.2}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.volumes.[name=new-entry]"]
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: volumes.3}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.volumes.[name=new-entry]"]
  - source: {kind: Parts, name: kube-discovery-proxy, fieldPath: init}
    targets:
      - select: {group: apps, name: argocd-application-controller}
        options: {create: true}
        fieldPaths: ["spec.template.spec.initContainers.[name=new-entry]"]
