resources: [alerts.yaml, network-policy.yaml]
