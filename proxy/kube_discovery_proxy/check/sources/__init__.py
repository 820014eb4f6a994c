"""The sources of `plan`'s findings. Each is a module with `async def find(inventory)`."""

# Within a step, findings keep this order: an object must fit its schema, and Helm's record must be
# mended, before a manifest is rewritten. The charts can show that an application moves by itself.
NAMES = (
    "charts",
    "schemas",
    "helm_releases",
    "applications",
    "helm_history",
    "sweeps",
    "request_counts",
    "admission",
    "stored_versions",
    "managed_fields",
    "owner_references",
    "new_crds",
    "apiserver_metrics",
    "discovery",
    "policy",
)
