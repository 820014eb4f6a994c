"""The one answer to whether an API is removed, by whom, and when."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from kube_discovery_proxy.apis import lifecycle, vendors
from kube_discovery_proxy.apis.names import Api, Catalog
from kube_discovery_proxy.apis.release import Release, reached
from kube_discovery_proxy.apis.rules import Rule
from kube_discovery_proxy.apis.upgrade import Upgrade


class Remover(StrEnum):
    """Who removes an API."""

    KUBERNETES = "kubernetes"
    VENDOR = "vendor"


@dataclass(frozen=True, slots=True)
class Removal:
    """An entry of a policy's `removals`: a vendor's removal that counts as one of the target."""

    api: Rule
    replacement: str = ""


class Ending(NamedTuple):
    """The removal of one API, whether it is past, due or only announced."""

    by: Remover
    # Such as "1.22" or "Flux 2.7". Empty if it is not known.
    release: str
    # Whether it is removed by the target.
    is_due: bool
    # What is so of the API, as the end of a sentence.
    words: str
    # Whether this server answers 404 for it already.
    is_gone: bool = False


@dataclass(frozen=True, slots=True)
class Removals:
    """All that is known of removals, for one cluster or for none."""

    listed: Sequence[Removal]
    upgrade: Upgrade
    catalog: Catalog
    server: Release | None
    target: Release | None

    def ending(
        self, api: Api, kind: str, announced: Release | None = None, *, may_be_gone: bool = False
    ) -> Ending | None:
        """Tell how an API ends, if it is known to.

        `announced` is the release that a server has named for it. `may_be_gone` is false where the
        server is known to have it, which counts for more than an earlier reading of discovery.
        """
        release = lifecycle.removed_in(api, announced)
        if reached(release, self.target):
            versions = [version.name for version in self.catalog.get(api.group, ())]
            is_gone = reached(lifecycle.removed_in(api), self.server) or (
                bool(self.catalog) and api.version not in versions
            )
            words = f"is removed in v{release}"
            return Ending(
                Remover.KUBERNETES, str(release), is_due=True, words=words, is_gone=is_gone
            )
        row = vendors.find(api.group, api.version, kind or api.resource)
        known = row.release if row else ""
        if may_be_gone and self._is_dropped(api, kind, is_known=bool(row)):
            words = "is not served by its CRD"
            return Ending(Remover.VENDOR, known, is_due=True, words=words, is_gone=True)
        if dropped := self.upgrade.drops(api.group, api.version, kind or api.resource):
            words = f"is not served by {dropped.release or 'the new CRD'}"
            return Ending(Remover.VENDOR, dropped.release or known, is_due=True, words=words)
        if self.entry(api, kind):
            words = "is removed by its vendor (listed under removals)"
            return Ending(Remover.VENDOR, known, is_due=True, words=words)
        if row and not self.upgrade.target(api.group, kind or api.resource):
            return Ending(
                Remover.VENDOR, known, is_due=False, words=f"is deprecated, and {known} removes it"
            )
        return release and Ending(
            Remover.KUBERNETES, str(release), is_due=False, words="is deprecated"
        )

    def entry(self, api: Api, kind: str) -> Removal | None:
        """Find the entry of `removals` that names an API."""
        return next((removal for removal in self.listed if removal.api.matches(*api, kind)), None)

    def _is_dropped(self, api: Api, kind: str, *, is_known: bool) -> bool:
        """Whether this is a version of a custom resource that its CRD no longer serves.

        That is so if other versions serve the resource, or if its vendor is known to drop it.
        """
        if not (self.catalog and lifecycle.is_custom(api.group)):
            return False
        serving = [
            version.name
            for version in self.catalog.get(api.group, ())
            if version.resources is None
            or api.resource in version.resources
            or any(resource.kind == kind for resource in version.resources.values() if kind)
        ]
        return api.version not in serving and (bool(serving) or is_known)
