"""Converting a manifest through a cluster's own conversion webhook.

A webhook converts only what is stored. So a dry run must show that the manifest makes the live
object, which is then read in the new version. Another dry run proves the new manifest.
"""

from kube_discovery_proxy.apis.crds import CRDS
from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.inventory.renamed_fields import APPLIED_AS
from kube_discovery_proxy.kube import objects
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.lists import ApiError
from kube_discovery_proxy.kube.objects import Json, Ref
from kube_discovery_proxy.manifests.comparing import edits_between
from kube_discovery_proxy.manifests.edits import Cursor, Edit, Path, RefusedError, Set
from kube_discovery_proxy.schemas import authors, losses
from kube_discovery_proxy.schemas.authors import ABSENT
from kube_discovery_proxy.schemas.validation import Schema
from kube_discovery_proxy.text import clip, some

_NOT_CONVERTED = ("apiVersion", "kind", "metadata", "status")


async def installed(upstream: Upstream) -> list[Definition]:
    return [
        Definition.of(item)
        async for item in objects.items(upstream, Ref(CRDS), Json, {"limit": 20})
    ]


async def converted(
    upstream: Upstream, definition: Definition, manifest: Json, old: Kind, new: Kind
) -> list[Edit]:
    try:
        return await _Conversion(upstream, definition, manifest, old, new).edits()
    except ApiError as error:
        raise RefusedError(f"the cluster could not convert it: {error}") from None


class _Conversion:
    def __init__(
        self, upstream: Upstream, definition: Definition, manifest: Json, old: Kind, new: Kind
    ) -> None:
        self._upstream = upstream
        self._crd = definition.crd
        self._is_namespaced = definition.settings.scope != "Cluster"
        self._schema = Schema(definition.schemas[new.version])
        self._manifest = manifest
        self._name = Cursor(manifest)["metadata.name"].value
        self._old = old
        self._new = new

    async def edits(self) -> list[Edit]:
        """With no namespace, a manifest may be any object of its name. They must then agree."""
        found = [await self._from(live) for live in await self._namesakes()]
        if not found:
            raise RefusedError(
                "only a webhook can convert it, and only once the cluster has an object of that "
                "name; let it sync, or convert it by hand"
            )
        body = next((form for form in found if isinstance(form, dict)), None)
        if body is None:
            raise RefusedError(str(found[0]))
        if any(form != body for form in found):
            raise RefusedError("its namesakes in several namespaces differ; give it a namespace")
        edits = edits_between(_body(self._manifest), body)
        applying = Set(("metadata", "annotations", APPLIED_AS), self._new.version)
        return [*edits, applying] if edits else []

    async def _namesakes(self) -> list[Json]:
        if not isinstance(self._name, str) or not self._name:
            return []
        namespace = (
            Cursor(self._manifest)["metadata.namespace"].value if self._is_namespaced else ""
        )
        collection = Ref(self._crd.api(self._old.version), str(namespace or ""))
        query = {"fieldSelector": f"metadata.name={self._name}"}
        return [item async for item in objects.items(self._upstream, collection, Json, query)]

    async def _from(self, before: Json) -> Json | str:
        """Give the new manifest's fields as one live object shows them, or else why not."""
        namespace = before["metadata"].get("namespace", "")
        ref = Ref(self._crd.api(self._new.version), namespace, self._name)
        after = await objects.get(self._upstream, ref)
        hint = self._hint(before, after)
        if after["metadata"].get("generation") != before["metadata"].get("generation"):
            return "the live object has just changed; run this again"
        if after["metadata"].get("annotations") != before["metadata"].get("annotations"):
            return f"the webhook keeps a part of it in an annotation; {hint}"
        made = await self._made(_body(self._manifest), self._old, namespace)
        if made is None or not _explains(made, self._manifest, before):
            return f"the live object is not what this manifest makes, so proves nothing; {hint}"
        body: Json = authors.without(_body(after), self._unset_defaults(after))
        proof = await self._made(body, self._new, namespace)
        if proof is None or any(losses.lost(Cursor(_body(after)), Cursor(proof))):
            return f"the webhook's form of it cannot be made anew in {self._new.version}; {hint}"
        return body

    async def _made(self, body: Json, kind: Kind, namespace: str) -> Json | None:
        """Create it as a dry run, under a name that is free. Give None if it is not valid."""
        own = self._manifest["metadata"]
        metadata = {key: own[key] for key in ("labels", "annotations") if key in own}
        metadata["generateName"] = f"{self._name[:40]}-"
        item = body | {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata}
        collection = Ref(self._crd.api(kind.version), namespace)
        try:
            return _body(await objects.create(self._upstream, collection, item, dry_run=True))
        except ApiError as error:
            if error.status in (400, 422):
                return None
            raise

    def _unset_defaults(self, after: Json) -> set[Path]:
        """Find the defaults that the manifest sets neither in that place, nor under an old name."""
        leaves = authors.leaves(self._manifest)
        renamed = [value for path, value in leaves if authors.at(after, path) is ABSENT]
        return {
            path
            for path in self._schema.at_defaults(after)
            if authors.at(self._manifest, path) is ABSENT
            and not any(
                value in renamed for _, value in authors.leaves(authors.at(after, path), path)
            )
        }

    def _hint(self, before: Json, after: Json) -> str:
        """Point to the cluster's form. Its values may be secret, so only their names are given."""
        leaves = authors.leaves(_body(after))
        new = [clip(str(Cursor(None, path))) for path, v in leaves if authors.at(before, path) != v]
        has = f", which has {some(new, 5)}" if new else ""
        names = self._crd.spec.names
        resource = (
            f"{names.plural}.{self._new.version}.{self._new.group}/{before['metadata']['name']}"
        )
        where = f" -n {before['metadata']['namespace']}" if self._is_namespaced else ""
        return f"convert it by hand from `kubectl get {resource}{where} -o yaml`{has}"


def _body(item: Json) -> Json:
    return {key: value for key, value in item.items() if key not in _NOT_CONVERTED}


def _explains(made: Json, manifest: Json, live: Json) -> bool:
    """Tell whether a manifest makes the live object, with none of its own fields pruned."""
    return made == _body(live) and not any(losses.lost(Cursor(_body(manifest)), Cursor(made)))
