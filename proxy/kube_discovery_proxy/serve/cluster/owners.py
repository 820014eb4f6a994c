"""Reads of the hub's Applications for the prune guard.

Argo CD sends all the prunes of a sync at once. So each read is shared by all the deletes that came
before it began, and is never older than any of them.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from kube_discovery_proxy.apis.crds import CRDS
from kube_discovery_proxy.gitops import applications, listing
from kube_discovery_proxy.gitops.applications import AnyApplication, Application
from kube_discovery_proxy.gitops.guard.owner import Owner
from kube_discovery_proxy.gitops.listing import ARGO_CD
from kube_discovery_proxy.gitops.settings import Settings
from kube_discovery_proxy.gitops.written import TrackedBy
from kube_discovery_proxy.kube import lists
from kube_discovery_proxy.kube.client import Upstream, body_of
from kube_discovery_proxy.kube.discovery import UnreadableError
from kube_discovery_proxy.kube.lists import ForbiddenError
from kube_discovery_proxy.system.single_flight import FreshFlights

T = TypeVar("T")

CONCURRENT_READS = 4
# A page of names is small.
NAMES_PER_PAGE = 1000
# Argo CD has never served another.
_VERSION = "v1alpha1"


class Owners:
    def __init__(self, hub: Upstream) -> None:
        self._hub = hub
        self._reads: FreshFlights[Any] = FreshFlights(CONCURRENT_READS)
        # A list of thousands of Applications costs the apiserver seconds, so one runs at a time.
        self._lists: FreshFlights[Any] = FreshFlights(1)

    async def named(self, namespace: str, name: str, asked_at: float) -> Owner | None:
        return await self._shared(asked_at, self._get, namespace, name)

    async def at_home(self, tracked: TrackedBy, asked_at: float) -> list[Owner]:
        """Find an Application where this proxy's own Argo CD would have it."""
        namespace = tracked.namespace or self._hub.endpoint.namespace
        if namespace:
            with suppress(ForbiddenError):
                owner = await self.named(namespace, tracked.name, asked_at)
                return [owner] if owner and _answers_to(owner, tracked) else []
        return []

    async def anywhere(self, names: Sequence[TrackedBy], asked_at: float) -> list[Owner]:
        """Find the Applications with these names, of any Argo CD."""
        namespaces: Mapping[str, list[str]] = await self._lists.share(
            "names", asked_at, self._names
        )
        found = []
        for tracked in names:
            for namespace in namespaces.get(tracked.name, ()):
                if tracked.namespace in ("", namespace):
                    owner = await self.named(namespace, tracked.name, asked_at)
                    if owner and _answers_to(owner, tracked):
                        found.append(owner)
        return found

    async def with_crds(self, asked_at: float) -> list[Owner]:
        """Find the Applications that have a CRD. Argo CD marks few CRDs with their Application."""
        found: list[Owner] = await self._lists.share("crds", asked_at, self._with_crds)
        return found

    async def settings(self, namespace: str, asked_at: float) -> Settings | None:
        return await self._shared(asked_at, self._settings, namespace)

    async def _shared(self, asked_at: float, read: Callable[..., Awaitable[T]], *names: str) -> T:
        result: T = await self._reads.share(repr(names), asked_at, partial(read, *names))
        return result

    async def _settings(self, namespace: str) -> Settings | None:
        return await listing.read_settings(self._hub, namespace)

    async def _get(self, namespace: str, name: str) -> Owner | None:
        answer = await self._hub.get(f"{_path(namespace)}/{quote(name, safe='')}")
        if answer.status == 404:
            return None
        if answer.status == 403:
            raise ForbiddenError
        application = applications.decode(body_of(answer), Application)
        assert isinstance(application, Application)
        return Owner.of(application)

    async def _names(self) -> dict[str, list[str]]:
        """Give the namespaces in which each name occurs, among those that may be listed."""
        try:
            return await self._names_in("")
        except ForbiddenError:
            if not self._hub.endpoint.namespace:
                raise
            return await self._names_in(self._hub.endpoint.namespace)

    async def _names_in(self, namespace: str) -> dict[str, list[str]]:
        namespaces = defaultdict(list)
        query = {"limit": NAMES_PER_PAGE}
        async for page in lists.pages(self._hub, _path(namespace), query, lists.METADATA_ONLY):
            for metadata in map(lists.metadata_of, page.items):
                namespaces[metadata.name].append(metadata.namespace)
        return namespaces

    async def _with_crds(self) -> list[Owner]:
        found = []

        def take(items: list[AnyApplication], _remaining: int) -> None:
            for item in items:
                has_crd = any(kind.group == CRDS.group for kind, _, _ in item.objects())
                if has_crd and isinstance(item, Application):
                    found.append(Owner.of(item))

        listed = await listing.list_type(self._hub, ARGO_CD, take)
        if not listed.complete:
            raise UnreadableError(listed.gaps[0].message.rstrip("."))
        return found


def _path(namespace: str) -> str:
    return lists.path_of(ARGO_CD.group, _VERSION, ARGO_CD.resource, namespace)


def _answers_to(owner: Owner, tracked: TrackedBy) -> bool:
    """Whether it tracks by this name. Only in Argo CD's own namespace is that its bare name."""
    return bool(tracked.namespace) or owner.namespace == owner.settings_namespace
