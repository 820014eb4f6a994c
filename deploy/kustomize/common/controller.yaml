apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: argocd-application-controller
spec:
  template:
    metadata:
      annotations:
        kubectl.kubernetes.io/default-container: argocd-application-controller
    spec:
      containers:
        - name: argocd-application-controller
          env:
            # KUBECONFIG alone does not move the cluster cache.
            - {name: ARGOCD_FAKE_IN_CLUSTER, value: "true"}
            - {name: KUBECONFIG, value: /var/run/kube-discovery-proxy/kubeconfig}
          volumeMounts:
            - name: discovery-proxy-kubeconfig
              mountPath: /var/run/kube-discovery-proxy
              readOnly: true
      volumes:
        # Holds the CA's key. It outlives the sidecar's container, and the controller does not mount it.
        - {name: discovery-proxy-state, emptyDir: {}}
        - {name: discovery-proxy-kubeconfig, emptyDir: {}}
        - {name: discovery-proxy-policy, configMap: {name: kube-discovery-proxy}}
