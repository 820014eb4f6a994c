"""Converting a vendor's object by its apiVersion alone, where its CRDs prove that right.

An object is converted if all of these hold:

1. CRDs that need no conversion webhook link the two versions.
2. The new schema finds no flaw that the old one did not. Patches and their bases lack required
   fields in both, so the object need not be valid.
3. Each old default that differs is written out, and the result is judged again.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from kube_discovery_proxy.apis import crds, vendors
from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.removals import Removal
from kube_discovery_proxy.apis.upgrade import NO_UPGRADE, Upgrade
from kube_discovery_proxy.manifests.draft import applied
from kube_discovery_proxy.manifests.edits import Cursor, Edit, RefusedError, Set
from kube_discovery_proxy.schemas import differences
from kube_discovery_proxy.schemas.flaw import LOST
from kube_discovery_proxy.schemas.upgrade.manifests import new_flaws
from kube_discovery_proxy.schemas.validation import Schema

_NOTES = "see the vendor's upgrade notes"
# Two schemas that an object must pass between. The old one may not be known.
_Hop = tuple[Schema | None, Schema]
_in_files = partial(Schema, for_files=True)


@dataclass(frozen=True)
class KnownCrds:
    """All that is known of vendors' CRDs, besides the table."""

    upgrade: Upgrade = NO_UPGRADE
    removals: Sequence[Removal] = ()
    # It gives those of the cluster or of the work tree, and is called only if they are needed.
    installed: Callable[[], Sequence[Definition]] = tuple
    # If a cluster is at hand, it gives the edits by which that one's webhook converts a manifest.
    by_webhook: Callable[[Definition, dict[str, Any], Kind, Kind], list[Edit]] | None = None

    def of(self, kind: Kind) -> list[Definition]:
        """List the CRDs of a kind, from the installed to the newest."""
        known = (*self.installed(), *self.upgrade.definitions)
        return [definition for definition in known if definition.crd.kind(kind.version) == kind]


def conversion(
    old: Kind, picks: Callable[[Kind], bool], known: KnownCrds
) -> tuple[Kind, Callable[[Cursor, Kind], list[Edit]], tuple[str, ...]]:
    """Give the new kind, the function that converts to it and the fields that differ, or refuse."""
    definitions = known.of(old)
    table = list(vendors.hops(old))
    listed = (
        removal
        for removal in known.removals
        if removal.api.matches(old.group, old.version, "", old.kind)
    )
    told = next((removal.replacement for removal in listed), "")
    new = _replacement(old, picks, known, [kind for _, kind in table])
    if hooked := [d for d in definitions if d.crd.has_webhook and old.version in d.schemas]:
        return new, _through_the_cluster(known, hooked[0], new), ("spec",)

    versions = [kind for _, kind in table]
    rows = [row for row, _ in table[: versions.index(new) + 1]] if new in versions else []
    is_linked = _is_linked(definitions, old.version, new.version)
    by_table = bool(rows) and all(row.differences for row in rows)
    if not (is_linked or by_table or (told in (str(new), new.api_version) and not rows)):
        if rows:
            raise RefusedError(f"no CRD converts it to {new} without a webhook; {_NOTES}")
        raise RefusedError(
            f"no known CRD has both {old.version} and {new.version}; add --crds for a release that "
            "has both, or vouch for it with a `replacement` under `removals`"
        )

    before = next((d.schemas[old.version] for d in definitions if old.version in d.schemas), None)
    after = next(
        (d.schemas[new.version] for d in definitions[::-1] if new.version in d.schemas), None
    )
    if before and after:
        found = [differences.between(before, after)]
        hops: list[_Hop] = [(_in_files(before), _in_files(after))]
    else:
        found = [json.loads(row.differences) for row in rows]
        hops = [*map(differences.schemas, found), *([(None, _in_files(after))] if after else [])]
    if not hops:
        raise RefusedError(f"the schema of {new} is not known; pass its CRD with --crds")
    fragile = tuple(field for differing in found for field in differences.fragile(differing))
    return new, partial(_convert, hops), fragile


def _through_the_cluster(
    known: KnownCrds, definition: Definition, new: Kind
) -> Callable[[Cursor, Kind], list[Edit]]:
    by_webhook = known.by_webhook
    if not by_webhook or definition.origin:
        raise RefusedError(
            "only the vendor's conversion webhook can convert it; run `fix` with --kubeconfig or "
            f"--context for a cluster that has that webhook and this object, or {_NOTES}"
        )
    return lambda item, old: by_webhook(definition, item.value, old, new)


def _replacement(
    old: Kind, picks: Callable[[Kind], bool], known: KnownCrds, in_table: list[Kind]
) -> Kind:
    """Choose the newest version that lasts, and that the installed CRDs serve already."""
    definitions = known.of(old)
    if target := known.upgrade.target(old.group, old.kind):
        wanted = [old._replace(version=version) for version in target.newest_first]
    else:
        newer = (v for definition in definitions for v in definition.newest_first)
        wanted = in_table or [
            old._replace(version=v) for v in newer if crds.rank(v) > crds.rank(old.version)
        ]
    wanted = [kind for kind in wanted if not picks(kind)]
    if not wanted:
        raise RefusedError(f"no replacement is known; pass the new CRDs with --crds, or {_NOTES}")
    if wanted[0].group_kind != old.group_kind:
        raise RefusedError(f"{wanted[0]} replaces it, which is another object; {_NOTES}")
    installed = [definition for definition in definitions if definition.is_installed]
    for kind in wanted:
        if all(kind.version in definition.crd.served for definition in installed):
            return kind
    lacking = next(
        definition for definition in installed if wanted[0].version not in definition.crd.served
    )
    release = vendors.first_serving(old, wanted[0]) or "a release that serves both versions"
    raise RefusedError(
        f"the CRD in {lacking.origin or 'the cluster'} does not serve {wanted[0].version}; "
        f"first install {release}"
    )


def _is_linked(definitions: list[Definition], old: str, new: str) -> bool:
    reached = {old}
    for _ in definitions:
        for definition in definitions:
            if not (definition.crd.has_webhook or reached.isdisjoint(definition.schemas)):
                reached |= definition.schemas.keys()
    return new in reached


def _convert(hops: list[_Hop], item: Cursor, old: Kind) -> list[Edit]:
    edits: list[Edit] = []
    for old_schema, new_schema in hops:
        value = applied(item.value, edits)
        before = old_schema.judge(value) if old_schema else None
        after = new_schema.judge(value)
        defaults = before.defaults.items() if before else ()
        if written := [Set(path, v) for path, v in defaults if after.defaults.get(path) != v]:
            # The default of a field that is gone means nothing any more.
            tried = new_schema.judge(applied(value, [*written])).flaws
            gone = {flaw.path for flaw in tried if flaw.keyword == LOST}
            edits += (edit for edit in written if edit.path not in gone)
            after = new_schema.judge(applied(item.value, edits))
        if flaws := new_flaws(before, after):
            raise RefusedError(f"in the new version, {flaws[0]}; {_NOTES}")
    return edits
