"""The step that refuses the two deletes by which a version that goes would cost a live object.

It remembers nothing, and asks the apiserver at each delete of Argo CD's. If a read fails, the
delete passes. docs/prune-guard.md has the rules and their reasons.
"""

import asyncio
import shlex
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import msgspec

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.apis.names import Api, Kind, api_version
from kube_discovery_proxy.errors import StatusError, UpstreamError
from kube_discovery_proxy.gitops import listing, pruning
from kube_discovery_proxy.gitops.applications import AnyApplication, Application, Renderer
from kube_discovery_proxy.gitops.pruning import RefusedDelete, Written
from kube_discovery_proxy.kube import discovery, lists
from kube_discovery_proxy.kube.client import Answer, body_of, own_headers
from kube_discovery_proxy.kube.discovery import UnreadableError, group_path
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.policy.client import Client
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.filtering import client_of, identity_of
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.traffic.request import RequestInfo

# For all the reads of one delete.
PATIENCE_SECONDS = 60

_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
_CRDS = "apiextensions.k8s.io", "customresourcedefinitions"


class _Object(msgspec.Struct):
    metadata: Written


@dataclass(frozen=True)
class PruneGuard:
    cluster: Cluster

    def concerns(self, info: RequestInfo, request: Request) -> bool:
        """Whether Argo CD deletes one object, outside the core group, and the guard is on."""
        if info.verb != "delete" or not (info.api and info.api.group) or info.subresource:
            return False
        policy = self.cluster.view.policy
        is_on = policy.prune_guard and policy.filters
        return is_on and client_of(request.headers) is Client.ARGO_CD

    async def check(self, info: RequestInfo, request: Request) -> None:
        """Raise a 403 for such a delete. After a 409 or a 422, Force would delete all the same."""
        if not ((api := info.api) and self.concerns(info, request)):
            return
        refused = None
        with suppress(UpstreamError, UnreadableError, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                rule = self._crd if api[::2] == _CRDS else self._prune
                refused = await rule(api, info, request)
        if refused:
            self.cluster.notices.delete_refused(refused)
            self.cluster.metrics.refused_deletes.labels(refused.rule).inc()
            raise StatusError(403, f"refused by pruneGuard: {refused.message} {refused.next_step}")

    async def _prune(self, api: Api, info: RequestInfo, request: Request) -> RefusedDelete | None:
        """Keep an object that a chart may have stopped rendering because its version has gone."""
        answer = await self._read(_path(api, info), request, _METADATA)
        written: Written = discovery.parse(body_of(answer), _Object).metadata
        old, new = written.api_version, api_version(api.group, api.version)
        if old in ("", new) or written.is_deleted_to_be_made_again:
            return None
        if old != pruning.ERASED and await self._is_served(old, api.resource, request):
            return None
        owner = await self._owner(written, info)
        if (
            not owner
            or owner.metadata.deletion_timestamp
            or not await self._may_render_chart(owner)
        ):
            return None
        what, name = f"{api.resource}.{api.group}", object_name(info.namespace, info.name)
        where = [f"--namespace={info.namespace}"] * bool(info.namespace)
        old = "a version" if old == pruning.ERASED else clip(old)
        return RefusedDelete(
            "prune",
            clip(str(api)),
            clip(name),
            owner.title,
            f"{owner.title} last wrote {clip(what)} {clip(name)} in {old}, which is no longer "
            "served, and a chart that tests for that version stops rendering it.",
            f"To keep it, have the chart render {clip(new)}. To let it go, run "
            f"`{clip(shlex.join(['kubectl', 'delete', *where, f'{what}/{info.name}']), 800)}` on "
            "that cluster, or delete the Application.",
        )

    async def _crd(self, api: Api, info: RequestInfo, request: Request) -> RefusedDelete | None:
        """Keep a CRD of which another Application has objects, since they would go with it."""
        crd: Crd = discovery.parse(body_of(await self._read(_path(api, info), request)), Crd)
        users: list[str] = []

        def take(items: list[AnyApplication], remaining: int) -> None:
            for item in filter(self._is_here, items):
                objects = {(kind[::2], name) for kind, _, name in item.objects()}
                has_crd = ((api.group, "CustomResourceDefinition"), info.name) in objects
                if not has_crd and any(kind == crd.kind("")[::2] for kind, _ in objects):
                    users.append(item.title)

        await listing.list_type(self.cluster.applications.upstream, listing.ARGO_CD, take)
        if not users:
            return None
        return RefusedDelete(
            "crd",
            clip(str(api)),
            clip(info.name),
            min(users),
            f"To delete the CRD {clip(info.name)} would delete the objects of {min(users)}.",
            "Sync the CRD without Force=true, to see why the apiserver refuses it. If it drops a "
            f"stored version, first run `{NAME} migrate crds --write {clip(info.name)}`. "
            "If the CRD is to go, first take its objects out of the Applications.",
        )

    async def _is_served(self, version: str, resource: str, request: Request) -> bool:
        group, name, _ = Kind.of(version, "")
        answer = await self._read(f"{group_path(group)}/{quote(name, safe='')}", request)
        return answer.status != 404 and resource in discovery.read_resources(body_of(answer))

    async def _owner(self, written: Written, info: RequestInfo) -> Application | None:
        """Find the Application that tracks an object. If only a label says so, it must list it."""
        for namespace, name in written.applications:
            found: list[AnyApplication] = []
            await listing.list_type(
                self.cluster.applications.upstream,
                listing.ARGO_CD,
                lambda items, _, found=found: found.extend(items),  # type: ignore[misc]
                namespace,
                query={"fieldSelector": f"metadata.name={name}"},
            )
            for item in found:
                own_namespace = item.settings_namespace == item.metadata.namespace
                lists_it = any(o[1:] == (info.namespace, info.name) for o in item.objects())
                is_named = (namespace or own_namespace) and (lists_it or written.is_annotated)
                if isinstance(item, Application) and is_named and self._is_here(item):
                    return item
        return None

    async def _may_render_chart(self, item: Application) -> bool:
        if item.renderer is Renderer.KUSTOMIZE:
            hub = self.cluster.applications.upstream
            return not await listing.without_helm(hub, [item.settings_namespace])
        return item.renderer is Renderer.CHART

    def _is_here(self, item: AnyApplication) -> bool:
        return self.cluster.names.holds(item.destination) is not False

    async def _read(self, path: str, request: Request, accept: str = "application/json") -> Answer:
        """Read as the caller, and under the proxy's own `User-Agent`."""
        headers = identity_of(request.headers)
        headers.update(own_headers(accept))
        return await self.cluster.upstream.read(path, headers, as_proxy=request.as_proxy)


def _path(api: Api, info: RequestInfo) -> str:
    return f"{lists.path_of(*api, info.namespace)}/{quote(info.name, safe='')}"
