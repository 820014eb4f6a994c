apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kube-discovery-proxy
spec:
  selector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        # An operator names the pods after the ArgoCD resource. Add yours if it has another name.
        values: [argocd-application-controller, openshift-gitops-application-controller]
  podMetricsEndpoints:
    - port: discovery-proxy
      interval: 30s
