"""Following the applications that a cluster holds."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from urllib.parse import urlencode

import msgspec

from kube_discovery_proxy.gitops import applications
from kube_discovery_proxy.gitops.applications import AnyApplication
from kube_discovery_proxy.gitops.dependents import Dependents, Needs
from kube_discovery_proxy.gitops.destination import ClusterNames
from kube_discovery_proxy.gitops.listing import TYPES, ApplicationType, Listing, list_type
from kube_discovery_proxy.kube.client import Upstream, own_headers
from kube_discovery_proxy.kube.following import Follower, NotListedError
from kube_discovery_proxy.kube.pool import Response
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.system.supervise import supervise, wait_at_most

# How often to look for a CRD that is absent.
POLL_SECONDS = 10
# Longer than a restart of the apiserver. After it, new applications may have been missed, and a
# CRD that is still not found has really gone.
STALE_SECONDS = 30
# Changes are gathered for this long, so that a storm of them costs little.
GATHER_SECONDS = 0.2


class ApplicationWatch:
    """The watch on applications. It calls `listeners` when `needs` may have changed."""

    def __init__(self, upstream: Upstream, on_failure: Callable[[], None]) -> None:
        self.listeners: list[Callable[[], None]] = []
        # Set once each type has been listed, or has failed to be.
        self.tried = asyncio.Event()
        self.dependents = Dependents()
        self.changed = asyncio.Event()
        self.upstream = upstream
        self._on_failure = on_failure
        self._types = [_OfType(self, kind) for kind in TYPES]

    def needs(self, cluster: ClusterNames) -> Needs:
        needs = self.dependents.needs(cluster)
        failing = [followed for followed in self._types if followed.problem]
        if not all(followed.listing for followed in self._types):
            return replace(needs, pending=failing[0].problem if failing else "Wait for the scan.")
        return replace(
            needs, stale=next((followed.problem for followed in failing if followed.is_stale), "")
        )

    def look_for(self, group: str) -> None:
        """Discovery has just gained this group, which may be that of Argo CD or Flux."""
        for followed in self._types:
            if followed.kind.group == group:
                followed.installed.set()

    async def follow(self) -> None:
        loops: dict[str, Callable[[], Awaitable[None]]] = {
            **{
                followed.resource: Follower(self.upstream, followed).run for followed in self._types
            },
            "needs": self._publish,
        }
        async with asyncio.TaskGroup() as tasks:
            for name, loop in loops.items():
                tasks.create_task(supervise(name, loop, self._on_failure))

    def first_listed(self) -> None:
        self.changed.set()
        if all(followed.listing for followed in self._types):
            gaps = (
                gap.message
                for followed in self._types
                if followed.listing
                for gap in followed.listing.gaps
            )
            log.info(
                "keep_in_use_scanned", applications=len(self.dependents), message=" ".join(gaps)
            )

    async def _publish(self) -> None:
        while True:
            await self.changed.wait()
            self.changed.clear()
            if all(followed.listing or followed.problem for followed in self._types):
                for listener in self.listeners:
                    listener()
                self.tried.set()
                await asyncio.sleep(GATHER_SECONDS)


class _OfType:
    """The applications of one type, as a `following.Collection`."""

    def __init__(self, watch: ApplicationWatch, kind: ApplicationType) -> None:
        self.kind = kind
        self.resource = kind.resource
        self.installed = asyncio.Event()
        # The last whole list, and why it is not being followed.
        self.listing: Listing | None = None
        self.problem = ""
        self._all = watch
        self._failing_since = 0.0

    @property
    def is_stale(self) -> bool:
        return bool(self.problem) and time.monotonic() - self._failing_since >= STALE_SECONDS

    async def list(self) -> str | None:
        dependents = self._all.dependents
        before = self.listing
        seen = set()
        if before and not before.path:
            await wait_at_most(self.installed, POLL_SECONDS)
        self.installed.clear()

        def take(items: Sequence[AnyApplication], remaining: int) -> None:
            for item in items:
                seen.add(item.title)
                if dependents.put(item) and self._all.tried.is_set():
                    self._all.changed.set()

        listing = await list_type(self._all.upstream, self.kind, take)
        if not listing.complete:
            raise NotListedError(" ".join(gap.sentence for gap in listing.gaps))
        if before and before.path and not (listing.path or self.is_stale):
            raise NotListedError(f"The apiserver no longer has {self.resource}. It is retried.")
        for title in dependents.titles(self.kind.shape) - seen:
            dependents.remove(title)
            self._all.changed.set()
        self.listing = listing
        self.working()
        if not before:
            self._all.first_listed()
        return listing.resource_version if listing.path else None

    def watch(self, version: str, seconds: int) -> Awaitable[Response]:
        assert self.listing
        options = {"watch": 1, "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        target = f"{self.listing.path}?{urlencode(options | {'resourceVersion': version})}"
        return self._all.upstream.open("GET", target, own_headers(), as_proxy=True)

    def take(self, change: str, item: msgspec.Raw) -> None:
        application = applications.decode(item, self.kind.shape)
        changed = self._all.dependents.put(application)
        if change == "DELETED":
            self._all.dependents.remove(application.title)
        if changed or change == "DELETED":
            self._all.changed.set()

    def working(self) -> None:
        if self.problem:
            self.problem = ""
            self._all.changed.set()

    def failed(self, why: str, retry: float) -> None:
        if not self.listing:
            log.warning("keep_in_use_pending", acting_as="compatible", message=why, retry=retry)
        if not self.problem:
            self._failing_since = time.monotonic()
        self.problem = why
        self._all.changed.set()
