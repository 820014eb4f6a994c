# For `promtool test rules`, whose clock starts at zero.
rule_files: [rules.yaml]
tests:
  - name: the very first call fires, and the alert outlives the pod by an hour
    interval: 1m
    input_series:
      - series: kube_discovery_proxy_last_flagged_request_timestamp_seconds{namespace="argocd", pod="c-0", status="removed", action="forwarded", group="batch", version="v1beta1", resource="cronjobs", removed_release="1.25", client="helm"}
        values: _x10 590x5 stale
      - series: kube_discovery_proxy_last_flagged_request_timestamp_seconds{namespace="argocd", status="removed", action="denied"}
        values: 1x90
      - series: kube_discovery_proxy_last_flagged_request_timestamp_seconds{namespace="argocd", status="deprecated", action="forwarded"}
        values: 1x90
    alert_rule_test:
      - {eval_time: 9m, alertname: KubeDiscoveryProxyRemovedApiForwarded}
      - eval_time: 10m
        alertname: KubeDiscoveryProxyRemovedApiForwarded
        exp_alerts: &removed
          - exp_labels: {severity: warning, namespace: argocd, group: batch, version: v1beta1, resource: cronjobs, removed_release: "1.25", client: helm}
            exp_annotations:
              summary: helm called batch/v1beta1/cronjobs, which the target release removes.
              description: Run `kube-discovery-proxy report` for the objects and the replacement.
      - {eval_time: 60m, alertname: KubeDiscoveryProxyRemovedApiForwarded, exp_alerts: *removed}
      - {eval_time: 71m, alertname: KubeDiscoveryProxyRemovedApiForwarded}

  - name: lasting upstream errors fire, and one restart of the apiserver does not
    interval: 1m
    input_series:
      - series: kube_discovery_proxy_upstream_errors_total{namespace="argocd", pod="c-0", cause="tls"}
        values: 0+4x30
      - series: kube_discovery_proxy_upstream_errors_total{namespace="argocd", pod="c-0", cause="connect"}
        values: 0x8 200 500x20
    alert_rule_test:
      - {eval_time: 8m, alertname: KubeDiscoveryProxyUpstreamErrors}
      - eval_time: 13m
        alertname: KubeDiscoveryProxyUpstreamErrors
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argocd, pod: c-0, cause: tls}
            exp_annotations:
              summary: The proxy in c-0 gets no usable answer from the apiserver (tls).
              description: The upstream_error events in its log give the cause and the remedy.

  - name: a proxy that does not answer fires, and so does one that has vanished
    interval: 1m
    input_series:
      - series: up{job="argocd/kube-discovery-proxy"}
        values: 1x10 0x10 stale
    alert_rule_test:
      - {eval_time: 14m, alertname: KubeDiscoveryProxyDown}
      - eval_time: 17m
        alertname: KubeDiscoveryProxyDown
        exp_alerts:
          - exp_labels: {severity: critical, job: argocd/kube-discovery-proxy}
            exp_annotations: &down
              summary: The proxy cannot be scraped. While it is down, Argo CD syncs nothing.
              description: Look at the discovery-proxy container of the application controller's pod.
      - eval_time: 30m
        alertname: KubeDiscoveryProxyDown
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: *down}

  - name: a bad policy fires, and a chart does not
    interval: 1m
    input_series:
      - series: kube_discovery_proxy_hiding_less{namespace="argocd", pod="c-0", cause="bad_policy"}
        values: 1x5
      - series: kube_discovery_proxy_hiding_less{namespace="argocd", pod="c-1", cause="helm"}
        values: 1x5
    alert_rule_test:
      - eval_time: 1m
        alertname: KubeDiscoveryProxyBadPolicy
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argocd, pod: c-0}
            exp_annotations:
              summary: The policy in c-0 has mistakes, so the proxy hides nothing.
              description: The policy_mistake events in its log name each one.

  - name: a remote cluster that cannot be reached is named, and so is a route that is not used
    interval: 1m
    input_series:
      - series: kube_discovery_proxy_cluster_unreachable{namespace="argocd", remote_cluster="prod", cause="tls", remedy="Check the CA."}
        values: 1x15
      - series: kube_discovery_proxy_hiding_less{namespace="argocd", pod="c-0", cause="route_unused", next_step="Add the flag."}
        values: 1x15
    alert_rule_test:
      - eval_time: 6m
        alertname: KubeDiscoveryProxyRemoteClusterUnreachable
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argocd, remote_cluster: prod, cause: tls, remedy: Check the CA.}
            exp_annotations:
              summary: The cluster prod cannot be reached (tls).
              description: Check the CA. `kube-discovery-proxy report` has the whole error.
      - eval_time: 11m
        alertname: KubeDiscoveryProxyRemoteClustersNotCovered
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argocd, pod: c-0, next_step: Add the flag.}
            exp_annotations:
              summary: remoteClusters is set in c-0, but does not cover every cluster that it names.
              description: Add the flag.

  - name: an application that a rule stops is named, with its cure
    interval: 1m
    input_series:
      - series: kube_discovery_proxy_application_stuck{namespace="argocd", application="Application a/b", api="x/v1/Y", next_step="Stop rendering it."}
        values: 1x15
    alert_rule_test:
      - eval_time: 6m
        alertname: KubeDiscoveryProxyApplicationStuck
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argocd, application: Application a/b, api: x/v1/Y, next_step: Stop rendering it.}
            exp_annotations:
              summary: Application a/b cannot sync, because the policy withholds x/v1/Y.
              description: Stop rendering it.

  - name: a list that fails is named, helped or not
    interval: 1m
    input_series:
      - series: kube_discovery_proxy_list_failing{namespace="argocd", api="x/v1/as", fallback="v1beta1"}
        values: 1x15
      - series: kube_discovery_proxy_list_failing{namespace="argocd", api="x/v1/bs", fallback="none"}
        values: 1x15
    alert_rule_test:
      - eval_time: 6m
        alertname: KubeDiscoveryProxyListFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argocd, api: x/v1/as, fallback: v1beta1}
            exp_annotations:
              summary: Argo CD cannot list x/v1/as, and is answered from v1beta1.
              description: Run `kube-discovery-proxy report` for the error and what to do.
          - exp_labels: {severity: warning, namespace: argocd, api: x/v1/bs, fallback: none}
            exp_annotations:
              summary: Argo CD cannot list x/v1/bs, so it syncs nothing.
              description: Run `kube-discovery-proxy report` for the error and what to do.

  - name: a held delete fires with its application, and one that soon passes does not
    interval: 1m
    input_series:
      - series: kube_discovery_proxy_held_deletes{namespace="argocd", application="Application argocd/shop", rule="prune"}
        values: 3x120
      - series: kube_discovery_proxy_held_deletes{namespace="argocd", application="", rule="cannot_tell"}
        values: _x119 1 1
    alert_rule_test:
      - eval_time: 2h
        alertname: KubeDiscoveryProxyDeleteRefused
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argocd, application: Application argocd/shop, rule: prune}
            exp_annotations:
              summary: The prune guard is holding a delete of Application argocd/shop.
              description: The failed sync's message and `kube-discovery-proxy report` name the object and each way out.

  - name: deny with no target fires
    interval: 1m
    input_series:
      - series: kube_discovery_proxy_hiding_less{namespace="argocd", pod="a", cause="deny_off"}
        values: 1x5
    alert_rule_test:
      - eval_time: 2m
        alertname: KubeDiscoveryProxyDenyOff
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argocd, pod: a}
            exp_annotations:
              summary: The policy in a has deny and no targetVersion, so the proxy denies nothing.
              description: Set targetVersion in the policy.
