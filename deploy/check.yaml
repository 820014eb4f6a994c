# A pod that does once what the sidecar does as it starts. If this one cannot run in Argo CD's
# namespace, neither could the controller's new pod. See docs/deployment.md.
apiVersion: v1
kind: Pod
metadata:
  name: discovery-proxy-check
spec:
  restartPolicy: Never
  # The same as on the controller's pod, if the image's registry needs them.
  imagePullSecrets: []
  containers:
    - name: discovery-proxy
      image: kube-discovery-proxy
      args: [init, --state-dir=/scratch/state, --write-service-account=/scratch/account]
      # The same as on the sidecar.
      resources:
        requests: {cpu: 100m, memory: 160Mi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: scratch, mountPath: /scratch}
  volumes:
    - {name: scratch, emptyDir: {}}
