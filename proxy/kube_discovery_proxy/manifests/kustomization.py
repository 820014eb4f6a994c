"""What a kustomization takes from other files."""

from kube_discovery_proxy.manifests.edits import Cursor

# The names that Kustomize looks for.
NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")


def inputs(kustomization: Cursor) -> list[str]:
    """Give the paths and URLs of its objects."""
    return _names(kustomization, "resources", "bases", "components")


def settings(kustomization: Cursor) -> list[str]:
    """List the further files in which a kustomization may name objects."""
    replacements = [entry["path"].text for entry in kustomization["replacements"] if entry["path"]]
    return [*_names(kustomization, "configurations", "transformers"), *replacements]


def adds_selector_labels(kustomization: Cursor) -> bool:
    labels = (entry for entry in kustomization["labels"] if entry["includeSelectors"].value)
    return bool(kustomization["commonLabels"].value or any(labels))


def _names(kustomization: Cursor, *keys: str) -> list[str]:
    return [entry.text for key in keys for entry in kustomization[key] if entry.text]
