"""The sources of `plan`'s findings. Each is a module with `async def find(inventory)`."""

# The charts come first, since they can show that an application moves by itself.
NAMES = (
    "charts",
    "applications",
    "helm_releases",
    "helm_history",
    "sweeps",
    "request_counts",
    "stored_versions",
    "managed_fields",
    "apiserver_metrics",
    "discovery",
    "policy",
)
