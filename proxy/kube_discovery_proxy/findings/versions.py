"""The one decision on which versions of a CRD must be left, and for which."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from kube_discovery_proxy.apis.crds import Crd, deprecated_kinds, rank
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Finding, Problem
from kube_discovery_proxy.findings.remedies import Holder, MigrateCrds, Remedy
from kube_discovery_proxy.policy.verdicts import PolicyView


@dataclass(frozen=True)
class Versions:
    """The versions of one CRD. `plan` asks to leave some of those that `migrate` leaves."""

    view: PolicyView
    crd: Crd
    # The version that `--store` is about to make the storage version.
    store: str = ""

    @property
    def destination(self) -> str:
        return self.store or self.crd.storage

    def ending(self, version: str) -> Finding | None:
        """Judge a version, if it is known to go. Its message may be empty."""
        crd = self.crd
        found = uses.finding(self.view.unfiltered, crd.kind(version), deprecated_kinds([crd]))
        if not (found and found.status in (Problem.REMOVED, Problem.DEPRECATED)):
            return None
        # A version that the CRD still lists, though unserved, does no harm until the next CRD.
        if version in crd.listed and not self.view.is_removed(
            crd.api(version), crd.spec.names.kind
        ):
            return replace(found, status=Problem.DEPRECATED, blocks=False)
        # That the release drops it goes without saying.
        return replace(found, message="") if self.view.policy.upgrade else found

    def any_blocks(self, versions: Iterable[str]) -> bool:
        return any(found and found.blocks for found in map(self.ending, versions))

    def must_leave(self, version: str) -> bool:
        """Whether a migration moves what names this version to the destination."""
        if version == self.destination:
            return False
        return (
            version not in self.crd.served
            or version in self.crd.stored_before
            or rank(version) < rank(self.destination)
            or self.ending(version) is not None
        )

    @property
    def may_have_lost_one(self) -> bool:
        """Whether a version is gone or is to go. A CRD that was never changed has dropped none."""
        crd = self.crd
        others = (version for version in crd.listed if version != crd.storage)
        return (
            crd.metadata.generation > 1 or crd.served != crd.listed or any(map(self.ending, others))
        )

    @property
    def storage_ending(self) -> Finding | None:
        """The ending of the storage version, if that must move before a migration.

        A migration may take one step, to a version that is only known to go later.
        """
        found = self.ending(self.crd.storage)
        return found if found and (found.blocks or not self.crd.stored_before) else None

    @property
    def next_storage(self) -> Kind:
        """The kind in which the objects are to be stored. The CRD may not have it yet."""
        ending = self.storage_ending
        return (ending and ending.replacement) or self.crd.kind(self.crd.storage)

    def remedies(self, holders: Iterable[Holder]) -> tuple[Remedy, ...]:
        """Say how to migrate. There is no way while the CRD serves nothing to move to."""
        crd = self.crd
        if not self.storage_ending:
            return (MigrateCrds((crd.name,)),)
        new = self.next_storage
        if new.version == crd.storage or new not in map(crd.kind, crd.served):
            return ()
        pauses = (pause for holder in holders for pause in holder.pauses())
        return (*pauses, MigrateCrds((crd.name,), store=new.version))
