apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kube-discovery-proxy
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        # An operator names the pods after the ArgoCD resource. Add yours if it has another name.
        values: [argocd-application-controller, openshift-gitops-application-controller]
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
      ports:
        - port: 7080
        # The controller's own metrics: on a pod that had no policy, this one would close them.
        - port: 8082
