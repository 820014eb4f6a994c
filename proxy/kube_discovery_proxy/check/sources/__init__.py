"""The sources of `plan`'s findings. Each is a module with `async def find(inventory)`."""

# The charts come first, since they can show that an application moves by itself.
NAMES = (
    "charts",
    "applications",
    "helm_releases",
    "helm_history",
    "sweeps",
    "request_counts",
    "schemas",
    "admission",
    "stored_versions",
    "managed_fields",
    "owner_references",
    "new_crds",
    "apiserver_metrics",
    "discovery",
    "policy",
)
