"""`--base`: how a command comes by the bumps of a pull request."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.upgrade import NO_UPGRADE
from kube_discovery_proxy.commands.common import Flags
from kube_discovery_proxy.coverage import Coverage
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings.question import Question
from kube_discovery_proxy.inventory import bumps
from kube_discovery_proxy.inventory.bumps import Bump, Move
from kube_discovery_proxy.manifests.walk import Walk
from kube_discovery_proxy.output.answer import Upgraded
from kube_discovery_proxy.output.screen import progress
from kube_discovery_proxy.policy import Deny, Policy
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.rendering import renderer
from kube_discovery_proxy.rendering.renderer import Renderer
from kube_discovery_proxy.rendering.repository import change
from kube_discovery_proxy.rendering.repository.touched import Sides
from kube_discovery_proxy.scan.bumps.judging import Review


def review(flags: Flags, policy: Policy, own: Renderer | None = None) -> Review:
    """Compare the work tree that holds the paths, or the current folder, with its merge base."""
    names = flags.get("paths") or (".",)
    if "-" in names:
        raise UserError("--base compares a work tree, so it cannot go with -; name a folder")
    if flags["upgrade"]:
        raise UserError("--base finds the releases by itself, so it cannot go with --upgrade")
    if missing := [name for name in names if not os.path.exists(name)]:  # noqa: PTH110
        raise UserError(f"there is no file or folder {missing[0]}; check the path")
    roots = {Path(name).resolve() for name in names}
    first = min(roots)
    found = change.since(flags["base"], first if first.is_dir() else first.parent)
    if not all(root.is_relative_to(found.top) for root in roots):
        raise UserError("--base takes the paths of one Git work tree; run it once for each")
    roots = roots if "paths" in flags else {found.top}
    ignoring = Walk(Coverage(), flags.get("ignore", ()))
    found = found._replace(
        paths=frozenset(p for p in found.paths if not ignoring.is_ignored(found.top / p))
    )

    def is_wanted(path: Path) -> bool:
        whole = Path(os.path.normpath(path))
        return not roots.isdisjoint((whole, *whole.parents)) and not ignoring.is_ignored(whole)

    target = policy.target_version or lifecycle.NEWEST
    view = PolicyView(
        replace(policy, deny=Deny.NONE, keep_in_use=False, upgrade=NO_UPGRADE), {}, target, target
    )
    own = own or click.get_current_context().with_resource(renderer.started(may_fetch=True))
    sides = Sides(own, found, Question(view).offer)
    fetches = bool(flags.get("charts")) and "paths" in flags
    with progress("Rendering what changed") as advance:
        touched = bumps.read(sides, advance)
    return Review(sides, touched, view, is_wanted, fetches)


def upgraded(own: Sequence[Bump]) -> list[Upgraded]:
    """List each move once, with the CRDs that it changes. Those with CRDs come first."""
    crds: dict[Move, set[str]] = {}
    for bump in sorted(own, key=lambda bump: not bump.crds):
        for move in bump.moves:
            crds.setdefault(move, set()).update(bump.crds)
    return [Upgraded(*move, sorted(names), str(move)) for move, names in crds.items()]


def asking_about(policy: Policy, own: list[Bump]) -> Policy:
    """Make the bumps the question. CRDs that were given besides tell what a cluster has."""
    upgrade = bumps.upgrade_of(own, bumps.title_of(own) or "this change")
    definitions = [*policy.upgrade.definitions, *upgrade.definitions]
    return replace(policy, upgrade=replace(upgrade, definitions=definitions))
