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
            # Over HTTP/1.1 each watch holds a connection, and the controller would hang at 500.
            - name: ARGOCD_K8S_CLIENT_MAX_IDLE_CONNECTIONS
              value: "20000"
              valueFrom: null
          volumeMounts:
            - name: discovery-proxy-kubeconfig
              mountPath: /var/run/kube-discovery-proxy
              readOnly: true
      volumes:
        # Holds the CA's key. It outlives the sidecar's container, and the controller does not mount it.
        - {name: discovery-proxy-state, emptyDir: {}}
        - {name: discovery-proxy-kubeconfig, emptyDir: {}}
        - {name: discovery-proxy-policy, configMap: {name: kube-discovery-proxy}}
