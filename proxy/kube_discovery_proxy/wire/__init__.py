"""HTTP and sockets. Nothing here knows Kubernetes."""
