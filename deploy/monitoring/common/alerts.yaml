apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kube-discovery-proxy
spec:
  groups:
    - name: kube-discovery-proxy
      interval: 1m
      rules:
        # By the time of the last call, since increase() misses the call that starts a series.
        - alert: KubeDiscoveryProxyRemovedApiForwarded
          expr: |
            time() - max by (namespace, remote_cluster, group, version, resource, removed_release, client) (
              max_over_time(kube_discovery_proxy_last_flagged_request_timestamp_seconds{status="removed", action="forwarded"}[1h])
            ) < 3600
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.client }} called {{ $labels.group }}/{{ $labels.version }}/{{ $labels.resource }}{{ with $labels.remote_cluster }} on {{ . }}{{ end }}, which the target release removes."
            description: Run `kube-discovery-proxy report` for the objects and the replacement.

        - alert: KubeDiscoveryProxyUpstreamErrors
          expr: sum by (namespace, pod, cause) (rate(kube_discovery_proxy_upstream_errors_total{remote_cluster=""}[5m])) > 0
          # Longer than the window, so that one restart of the apiserver does not fire it.
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: "The proxy in {{ $labels.pod }} gets no usable answer from the apiserver ({{ $labels.cause }})."
            description: The upstream_error events in its log give the cause and the remedy.

        - alert: KubeDiscoveryProxyRemoteClusterUnreachable
          expr: max by (namespace, remote_cluster, cause, remedy) (kube_discovery_proxy_cluster_unreachable{remote_cluster!=""}) == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "The cluster {{ $labels.remote_cluster }} cannot be reached ({{ $labels.cause }})."
            description: "{{ $labels.remedy }} `kube-discovery-proxy report` has the whole error."

        - alert: KubeDiscoveryProxyRemoteClustersNotCovered
          expr: max by (namespace, pod, next_step) (kube_discovery_proxy_hiding_less{cause=~"route_unused|secrets_not_read|secret_not_covered"}) == 1
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: "remoteClusters is set in {{ $labels.pod }}, but does not cover every cluster that it names."
            description: "{{ $labels.next_step }}"

        - alert: KubeDiscoveryProxyApplicationStuck
          expr: max by (namespace, remote_cluster, application, api, next_step) (kube_discovery_proxy_application_stuck) == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.application }} cannot sync, because the policy withholds {{ $labels.api }}."
            description: "{{ $labels.next_step }}"

        - alert: KubeDiscoveryProxyListFailing
          expr: max by (namespace, remote_cluster, api, fallback) (kube_discovery_proxy_list_failing) == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: 'Argo CD cannot list {{ $labels.api }}, {{ if eq $labels.fallback "none" }}so it syncs nothing{{ else }}and is answered from {{ $labels.fallback }}{{ end }}.'
            description: Run `kube-discovery-proxy report` for the error and what to do.

        - alert: KubeDiscoveryProxyBadPolicy
          expr: max by (namespace, pod) (kube_discovery_proxy_hiding_less{cause="bad_policy"}) == 1
          labels:
            severity: warning
          annotations:
            summary: "The policy in {{ $labels.pod }} has mistakes, so the proxy hides nothing."
            description: The policy_mistake events in its log name each one.

        - alert: KubeDiscoveryProxyDenyOff
          expr: max by (namespace, pod) (kube_discovery_proxy_hiding_less{cause="deny_off"}) == 1
          labels:
            severity: warning
          annotations:
            summary: "The policy in {{ $labels.pod }} has deny and no targetVersion, so the proxy denies nothing."
            description: Set targetVersion in the policy.

        - alert: KubeDiscoveryProxyDown
          expr: up{job=~".*kube-discovery-proxy"} == 0 or absent(up{job=~".*kube-discovery-proxy"})
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: The proxy cannot be scraped. While it is down, Argo CD syncs nothing.
            description: Look at the discovery-proxy container of the application controller's pod.

        - alert: KubeDiscoveryProxyDeleteRefused
          expr: max by (namespace, remote_cluster, application, rule) (kube_discovery_proxy_held_deletes) > 0
          # A delete that passes at its next try fires nothing.
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: 'The prune guard is holding a delete{{ with $labels.application }} of {{ . }}{{ end }}{{ with $labels.remote_cluster }} on {{ . }}{{ end }}.'
            description: The failed sync's message and `kube-discovery-proxy report` name the object and each way out.
