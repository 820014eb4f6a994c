apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: argocd-application-controller
spec:
  template:
    spec:
      initContainers:
        - name: discovery-proxy-init
          image: kube-discovery-proxy
          args:
            - init
            - --port=7443
            - --state-dir=/var/lib/kube-discovery-proxy
            - --write-kubeconfig=/var/run/kube-discovery-proxy/kubeconfig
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
            - {name: discovery-proxy-kubeconfig, mountPath: /var/run/kube-discovery-proxy}
        - name: discovery-proxy
          image: kube-discovery-proxy
          restartPolicy: Always
          args:
            - serve
            - --port=7443
            - --state-dir=/var/lib/kube-discovery-proxy
            - --write-kubeconfig=/var/run/kube-discovery-proxy/kubeconfig
            - --metrics-address=$(POD_IP),127.0.0.1
            - --metrics-port=7080
            - --observe-on-bad-policy # or a typo would take the controller down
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
            - {name: discovery-proxy-kubeconfig, mountPath: /var/run/kube-discovery-proxy}
            - {name: discovery-proxy-policy, mountPath: /etc/kube-discovery-proxy, readOnly: true}
