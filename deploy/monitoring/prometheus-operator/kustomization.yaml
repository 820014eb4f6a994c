resources: [../common, pod-monitor.yaml]
