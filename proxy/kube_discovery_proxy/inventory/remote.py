"""What a file takes from other repositories, as it is written."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from kube_discovery_proxy.manifests import kustomization
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.rendering import kustomizations
from kube_discovery_proxy.text import clip, without_passwords

# As Kustomize takes a base for a Git repository's: a URL, user@host:path, or host.tld/path.
_URL = re.compile(r"[\w:]+://|[\w.-]+@[\w.-]+:|[\w-]+(\.[\w-]+)+[/:]")
_MAY_NAME_A_CHART = re.compile(r"""chart(?:Ref)?["']?:|oci://""")


def is_remote(folder: Path, name: str) -> bool:
    return bool(_URL.match(name)) and not os.path.lexists(folder / name)


def of_kustomization(folder: Path, settings: Cursor) -> Iterator[str]:
    for name in kustomization.inputs(settings):
        if is_remote(folder, name):
            yield clip(without_passwords(name), 80)
    for entry in kustomizations.charts_in(settings.value):
        if entry["repo"].text:
            yield entry["name"].text


def of_objects(text: Text) -> Iterator[str]:
    """Name the Applications and HelmReleases whose charts are in a Helm or OCI repository."""
    has_any = "argoproj.io/" in text.text or "helm.toolkit.fluxcd.io/" in text.text
    for item in text.objects if has_any and _MAY_NAME_A_CHART.search(text.text) else ():
        spec = item.place["spec.template.spec"] or item.place["spec"]
        sources = spec["source"], *spec["sources"]
        by_argo_cd = any(s["chart"].text or s["repoURL"].text.startswith("oci://") for s in sources)
        if (
            by_argo_cd
            or spec["chartRef"]
            or spec["chart.spec.sourceRef.kind"].text == "HelmRepository"
        ):
            yield item.name
