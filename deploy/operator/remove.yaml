# Undoes patch.yaml for a resource that has no entry of its own in these lists. For any other,
# use `merge.py --remove`.
spec:
  controller:
    env: null
    volumeMounts: null
    volumes: null
    initContainers: null
    sidecarContainers: null
