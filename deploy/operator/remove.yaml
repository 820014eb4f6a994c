# Undoes patch.yaml. If you added entries of your own there, put those in place of null.
spec:
  controller:
    env: null
    volumeMounts: null
    volumes: null
    initContainers: null
    sidecarContainers: null
