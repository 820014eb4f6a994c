# For the ArgoCD resource of argocd-operator 0.12 and later, or OpenShift GitOps. A merge patch
# replaces lists, so ../merge.py joins these with your own; see docs/deployment.md.
spec:
  controller:
    env:
      # Its cluster cache takes the apiserver's address from these two.
      - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
      - {name: KUBERNETES_SERVICE_PORT, value: "7443"}
      # It reads its own settings through this.
      - {name: KUBECONFIG, value: /var/run/secrets/kubernetes.io/serviceaccount/kubeconfig}
    volumeMounts:
      - {name: discovery-proxy-route, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      - {name: discovery-proxy-account, mountPath: /var/run/secrets/kube-discovery-proxy, readOnly: true}
    volumes:
      # Holds the CA's key. It outlives the sidecar's container, and the controller does not mount it.
      - {name: discovery-proxy-state, emptyDir: {}}
      # What the controller takes for its service account: the proxy's CA, and links into the next volume.
      - {name: discovery-proxy-route, emptyDir: {}}
      # The pod's real service account, as Kubernetes would mount it.
      - name: discovery-proxy-account
        projected:
          sources:
            - serviceAccountToken: {path: token, expirationSeconds: 3607}
            - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
            - downwardAPI: {items: [{path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}]}
    initContainers:
      - name: discovery-proxy-init
        image: &image kube-discovery-proxy:0.5.0
        args:
          - init
          - --port=7443
          - --state-dir=/var/lib/kube-discovery-proxy
          - --service-account-dir=/var/run/secrets/kube-discovery-proxy
          - --write-service-account=/var/run/kube-discovery-proxy
        resources:
          requests: {cpu: 100m, memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
          - {name: discovery-proxy-state, mountPath: /var/lib/kube-discovery-proxy}
          - {name: discovery-proxy-route, mountPath: /var/run/kube-discovery-proxy}
          - {name: discovery-proxy-account, mountPath: /var/run/secrets/kube-discovery-proxy, readOnly: true}
    sidecarContainers:
      - name: discovery-proxy
        image: *image
        args:
          - serve
          - --port=7443
          - --state-dir=/var/lib/kube-discovery-proxy
          - --service-account-dir=/var/run/secrets/kube-discovery-proxy
          - --write-service-account=/var/run/kube-discovery-proxy
          - --metrics-address=$(POD_IP),127.0.0.1
          - --metrics-port=7080
          - --observe-on-bad-policy # or a typo would take the controller down
          - --shutdown-delay=10 # the kubelet signals all ordinary containers at once
        env:
          - name: POD_IP
            valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
          # The policy. It is part of the pod, so a change restarts the pod.
          - {name: KUBE_DISCOVERY_PROXY_MODE, value: preferred}
          - {name: KUBE_DISCOVERY_PROXY_KEEP_IN_USE, value: "true"}
        ports:
          - {name: discovery-proxy, containerPort: 7080, protocol: TCP}
        # /livez, so that an outage of the apiserver never blocks or restarts the pod.
        startupProbe:
          httpGet: {path: /livez, port: 7080}
          periodSeconds: 1
          failureThreshold: 120
        livenessProbe:
          httpGet: {path: /livez, port: 7080}
          timeoutSeconds: 10
          failureThreshold: 6
        resources:
          requests: {cpu: 100m, memory: 160Mi} # see docs/performance.md
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
          - {name: discovery-proxy-state, mountPath: /var/lib/kube-discovery-proxy}
          - {name: discovery-proxy-route, mountPath: /var/run/kube-discovery-proxy}
          - {name: discovery-proxy-account, mountPath: /var/run/secrets/kube-discovery-proxy, readOnly: true}
