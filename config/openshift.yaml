# OpenShift serves each RBAC object a second time under authorization.openshift.io.
# The mode takes `list` and `watch` from those twins, so each object is cached once. While an
# application uses a twin, that twin stays as it is.
mode: preferred
keepInUse: true

# Computed views that nobody keeps in git, and that are slow to list.
exclude:
  - packages.operators.coreos.com
  - image.openshift.io/*/ImageStreamImage
