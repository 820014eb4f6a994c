# Values for the argo-cd chart of argo-helm. Helm replaces lists, so ../merge.py joins these with
# your own values; see docs/deployment.md.
discoveryProxy:
  image: kube-discovery-proxy:0.5.0

controller:
  podAnnotations:
    # The policy file. It is part of the pod, so a change restarts the pod.
    kube-discovery-proxy/policy: |
      mode: preferred
      keepInUse: true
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
    - name: discovery-proxy-policy
      downwardAPI:
        items:
          - path: policy.yaml
            fieldRef:
              fieldPath: metadata.annotations['kube-discovery-proxy/policy']
  initContainers:
    - name: discovery-proxy-init
      image: "{{ .Values.discoveryProxy.image }}"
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
  extraContainers:
    - name: discovery-proxy
      image: "{{ .Values.discoveryProxy.image }}"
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
        - --config=/etc/kube-discovery-proxy/policy.yaml
      env:
        - name: POD_IP
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
        - name: KUBE_DISCOVERY_PROXY_REMOTE_CLUSTER # empty, until remote clusters are opted in to
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.annotations['kube-discovery-proxy/remote-clusters']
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
        - {name: discovery-proxy-policy, mountPath: /etc/kube-discovery-proxy, readOnly: true}
