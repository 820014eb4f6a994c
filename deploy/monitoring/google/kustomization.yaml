# For Google Cloud's managed Prometheus, whose Rules have the spec of a PrometheusRule.
resources: [../common, pod-monitoring.yaml]
patches:
  - target: {kind: PrometheusRule}
    patch: |
      - {op: replace, path: /apiVersion, value: monitoring.googleapis.com/v1}
      - {op: replace, path: /kind, value: Rules}
