"""What Argo CD or Helm would apply: sources, fetching, and charts."""
