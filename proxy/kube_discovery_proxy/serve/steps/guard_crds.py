"""The facts for the rule on a CRD. All but the Applications are read as the caller."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec

from kube_discovery_proxy.apis.crds import CRDS, Crd
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.gitops import release_record
from kube_discovery_proxy.gitops.guard import crd_rule
from kube_discovery_proxy.gitops.guard.crd_rule import CrdFacts, Intent, LiveObjects
from kube_discovery_proxy.gitops.guard.deletes import Allow, Decision, Deleter, Target
from kube_discovery_proxy.gitops.listing import FLUX
from kube_discovery_proxy.gitops.written import Installer, Written, WrittenObject
from kube_discovery_proxy.kube import discovery, lists
from kube_discovery_proxy.kube.client import AsCaller
from kube_discovery_proxy.kube.discovery import UnreadableError
from kube_discovery_proxy.kube.lists import ForbiddenError, GoneError
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.serve.cluster.holds import Wanted
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.steps import guard_facts

# One live object decides. More show whether a mass delete is under way.
SAMPLE = 500
# The longest wait for such a delete. After it, Argo CD's next try takes over.
DRAIN_SECONDS = 20


class _Record(msgspec.Struct):
    """The Secret or the ConfigMap that holds one revision of a Helm release."""

    metadata: Written
    data: dict[str, str] = {}


async def decide(
    cluster: Cluster, caller: AsCaller, deleter: Deleter, name: str, asked_at: float
) -> tuple[Decision, Wanted | None]:
    body = await guard_facts.read_object(caller, Target(CRDS, "", name), "application/json")
    if body is None:
        return Allow(), None
    reads = _Reads(cluster, caller, discovery.parse(body, Crd), asked_at)
    facts = CrdFacts(name, deleter, discovery.parse(body, WrittenObject).metadata)
    if deleter is Deleter.ARGO_CD:
        steps = [reads.objects, reads.objects_that_stay, reads.owners]
    else:
        steps = [reads.objects, reads.intent]
    facts, decision = await guard_facts.gather(facts, steps, crd_rule.judge)
    owners = sorted(facts.owners or (), key=lambda owner: not owner.prunes(facts.key))
    return decision, Wanted(owners[0].namespace, owners[0].name, facts.key) if owners else None


@dataclass(frozen=True)
class _Reads:
    cluster: Cluster
    caller: AsCaller
    crd: Crd
    asked_at: float

    async def objects(self, facts: CrdFacts) -> CrdFacts:
        try:
            return replace(facts, objects=await self._list(facts))
        except GoneError:
            if self.crd.is_established:
                raise
            return replace(facts, objects=LiveObjects())  # Nothing could ever be made of it.

    async def objects_that_stay(self, facts: CrdFacts) -> CrdFacts:
        """Look again for as long as objects go, since one sync prunes them and the CRD at once."""
        began = last_went = time.monotonic()
        while facts.objects and facts.objects.foreign:
            now = await guard_facts.next_look()
            before = facts.objects.foreign
            facts = await self.objects(facts)
            if facts.objects and not before <= facts.objects.foreign:
                last_went = now
            if now - last_went > guard_facts.SETTLE_SECONDS or now - began > DRAIN_SECONDS:
                break
        return facts

    async def owners(self, facts: CrdFacts) -> CrdFacts:
        listing = [
            owner
            for owner in await self.cluster.owners.with_crds(self.asked_at)
            if facts.key in owner.listed
            and self.cluster.names.holds(owner.destination) is not False
        ]
        return replace(facts, owners=listing)

    async def intent(self, facts: CrdFacts) -> CrdFacts:
        installer = facts.installer
        if installer is None:
            return replace(facts, intent=Intent.KEEPS_THEM)
        if facts.deleter is Deleter.HELM:
            return replace(facts, intent=await self._intent_of_release(installer))
        return replace(facts, intent=await self._intent_of_kustomization(installer))

    async def _list(self, facts: CrdFacts) -> LiveObjects:
        """List in the stored version if it is served, since that needs no conversion webhook."""
        crd = self.crd
        if not crd.served:
            raise UnreadableError("it serves no version in which to list them")
        version = crd.storage if crd.storage in crd.served else crd.served[0]
        path = lists.path_of(*crd.api(version))
        own: set[str] = set()
        foreign: set[str] = set()
        async for page in lists.pages(self.caller, path, {"limit": SAMPLE}, lists.METADATA_ONLY):
            for item in page.items:
                written: Written = discovery.parse(item, WrittenObject).metadata
                names = own if _goes_with_installer(written, facts) else foreign
                if not written.deletion_timestamp and len(names) < SAMPLE:
                    names.add(object_name(written.namespace, written.name))
            if len(foreign) >= SAMPLE:
                break
        return LiveObjects(frozenset(own), frozenset(foreign))

    async def _intent_of_release(self, release: Installer) -> Intent:
        """Helm stores what it is about to do before it begins."""
        selector = f"owner=helm,name={release.name},status in (uninstalling,pending-upgrade)"
        for resource in ("secrets", "configmaps"):
            path = lists.path_of("", "v1", resource, release.namespace)
            records: list[_Record] = []
            with suppress(ForbiddenError):  # Then Helm does not keep its records there.
                async for page in lists.pages(self.caller, path, {"labelSelector": selector}):
                    records += (discovery.parse(item, _Record) for item in page.items)
            if records:
                intents = {self._intent_of_record(record, resource) for record in records}
                return intents.pop() if len(intents) == 1 else Intent.KEEPS_THEM
        return Intent.KEEPS_THEM

    def _intent_of_record(self, record: _Record, resource: str) -> Intent:
        if (record.metadata.labels or {}).get("status") == "uninstalling":
            return Intent.UNINSTALLS
        try:
            stored = record.data.get("release", "")
            release, _ = release_record.unpack(stored, in_secret=resource == "secrets")
        except release_record.RecordError as error:
            raise UnreadableError(f"Helm's record: {error}") from None
        # A manifest in which the kind's name does not occur has no object of that kind.
        word = re.compile(rf"\b{re.escape(self.crd.spec.names.kind)}\b")
        has_objects = any(word.search(manifest) for manifest in release.manifests)
        return Intent.KEEPS_THEM if has_objects else Intent.DROPS_THEM

    async def _intent_of_kustomization(self, kustomization: Installer) -> Intent:
        group, resource, _ = FLUX[0]
        with suppress(GoneError):  # Flux runs on another cluster.
            version = await lists.version_with(self.cluster.upstream, group, resource)
            if version:
                api = Api(group, version, resource)
                target = Target(api, kustomization.namespace, kustomization.name)
                written = await guard_facts.read_metadata(self.cluster.upstream, target)
                if written and written.deletion_timestamp:
                    return Intent.UNINSTALLS
        return Intent.KEEPS_THEM


def _goes_with_installer(written: Written, facts: CrdFacts) -> bool:
    installer = crd_rule.installer_of(written, facts.deleter)
    return installer is not None and installer == facts.installer and not written.is_kept
