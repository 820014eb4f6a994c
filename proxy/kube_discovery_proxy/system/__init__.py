"""Tasks, files, signals, programs, YAML and the log. Nothing here knows Kubernetes."""
