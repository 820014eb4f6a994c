"""What `plan` and `scan` both say of the vendor's release that is asked about."""

from collections.abc import Collection, Iterator

from kube_discovery_proxy.apis.names import GroupKind
from kube_discovery_proxy.apis.upgrade import Upgrade
from kube_discovery_proxy.findings.finding import Note


def notes(upgrade: Upgrade, in_use: Collection[GroupKind]) -> Iterator[Note]:
    """Say which CRDs were found, and what they leave unchecked."""
    if names := sorted(definition.crd.name for definition in upgrade.targets):
        yield Note(f"The new CRDs are {', '.join(names)}.")
    given = {definition.crd.spec.group for definition in upgrade.targets}
    absent = {str(kind) for kind in in_use if kind.group in given and not upgrade.target(*kind)}
    if absent:
        yield Note(
            f"Not checked, since no CRD of theirs was given: {', '.join(sorted(absent))}. If the "
            "release drops one, list it under `removals`."
        )
    if upgrade.releases:
        yield Note("The table knows only versions. Pass --crds to judge by the new schemas too.")
