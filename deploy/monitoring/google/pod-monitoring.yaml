apiVersion: monitoring.googleapis.com/v1
kind: PodMonitoring
metadata:
  name: kube-discovery-proxy
spec:
  selector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        # An operator names the pods after the ArgoCD resource. Add yours if it has another name.
        values: [argocd-application-controller, openshift-gitops-application-controller]
  endpoints:
    - port: discovery-proxy
      interval: 30s
