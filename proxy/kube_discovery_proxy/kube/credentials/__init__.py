"""Where an apiserver is and how to log in to it: a kubeconfig, a plugin, or a pod."""
