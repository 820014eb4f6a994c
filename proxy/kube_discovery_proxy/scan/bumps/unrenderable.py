"""The gaps of a change: each pin that has changed, and cannot be rendered."""

import os
import re
from collections.abc import Iterator

from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.findings.finding import Evidence, Note
from kube_discovery_proxy.inventory.bumps import Bump
from kube_discovery_proxy.rendering.crd_files import CRD
from kube_discovery_proxy.rendering.failures import NotFetchedError, RenderError
from kube_discovery_proxy.rendering.inputs import MANIFESTS
from kube_discovery_proxy.rendering.recipes.flux import FluxRelease
from kube_discovery_proxy.rendering.recipes.recipe import LoneFile
from kube_discovery_proxy.rendering.repository.touched import Sides
from kube_discovery_proxy.rendering.trees import Entry
from kube_discovery_proxy.text import some

_BY_HAND = "Render the old and the new release yourself, and give both to `scan --crds`."
_PUT_RIGHT = (
    "Put that right and run this again, or give the CRDs of both releases to `scan --crds`."
)
# The files of programs that we do not run, which may pin a release.
_PROGRAMS = re.compile(
    r"\.(jsonnet|libsonnet|k|cue|tf|tfvars|nix)$|(^|/)(helmfile[^/]*|helmfile\.d/.*|kcl\.mod"
    r"|jsonnetfile(\.lock)?\.json|chartfile\.yaml|fleet\.yaml|vendir(\.lock)?\.yml)$"
)
_PINS = re.compile(r"(?i)(version|revision|tag|ref|channel)\w*\W+\S*\d|\bv?\d+\.\d+\.\d+\b(?!\.)")
_IN_TERRAFORM = re.compile(r"helm_release|kubectl_manifest|kubernetes_manifest")
# The objects whose controllers install a release from elsewhere, each with the fields that pin it.
_PINNING = {
    ("operators.coreos.com", "Subscription"): ("channel", "startingCSV", "source", "name"),
    ("operators.coreos.com", "CatalogSource"): ("image",),
    ("olm.operatorframework.io", "ClusterExtension"): ("source",),
    ("helm.cattle.io", "HelmChart"): ("chart", "repo", "version", "chartContent"),
    ("helm.crossplane.io", "Release"): ("forProvider.chart",),
    ("pkg.crossplane.io", "Provider"): ("package",),
    ("pkg.crossplane.io", "Configuration"): ("package",),
}
_MAY_PIN = re.compile(r"CustomResourceDefinition|toolkit\.fluxcd\.io/|argoproj\.io/")


def of_files(sides: Sides) -> Iterator[Gap]:
    change = sides.change
    for path in sorted(change.paths):
        name = os.path.relpath(change.top / path)
        if _PROGRAMS.search(path) and _changes_a_pin(sides, path):
            message = f"{name} may pin another release now, and is for a program that is not run."
            yield Gap(Source.FILES, GapCause.PARTIAL, message, _BY_HAND)
        elif Entry.SUBMODULE in (change.before.entry(path), change.after.entry(path)):
            message = f"{name} is a Git submodule, and has changed."
            yield Gap(Source.FILES, GapCause.PARTIAL, message, _BY_HAND)
        elif path.endswith(MANIFESTS) and change.after.entry(path):
            try:
                change.after.resolve(path)
            except RenderError as error:
                yield Gap(
                    Source.FILES,
                    GapCause.DAMAGED,
                    f"{name} was not read: {error}.",
                    "Put the file itself there.",
                )


def _changes_a_pin(sides: Sides, path: str) -> bool:
    old = sides.change.before.text(path)
    new = sides.change.after.text(path)
    if path.endswith(".tf") and not _IN_TERRAFORM.search(old + new):
        return False
    return any(map(_PINS.search, set(old.splitlines()) ^ set(new.splitlines())))


def of_bump(sides: Sides, bump: Bump) -> Iterator[Evidence]:
    title = bump.deployment.title
    for why in bump.malformed:
        yield Gap(Source.CRDS, GapCause.DAMAGED, f"{title}: {why}.", "Ask the vendor to repair it.")
    error = bump.new.error or bump.old.error
    if error and not isinstance(error, NotFetchedError):
        yield from _failed(sides, bump, error)
    yield from _pinning_objects(bump)
    lacking = bump.new.output.lacking
    if lacking and bump.moves:
        message = f"{title} was rendered without {some(lacking, 2)}."
        has_crds = any(item.kind == CRD for item in bump.new.manifests)
        is_jsonnet = bump.pair.needs_fetching and any("jsonnet" in what for what in lacking)
        if is_jsonnet or (not has_crds and CRD.kind in bump.new.output.text):
            remedy = f"That may decide which CRDs it has. {_BY_HAND}"
            yield Gap(Source.CHARTS, GapCause.PARTIAL, message, remedy)
        else:
            yield Note(message)
    recipe = bump.deployment.recipe
    in_crds = {item.name for item in bump.new.manifests if item.document.is_in_crds}
    if (
        isinstance(recipe, FluxRelease)
        and bump.pair.old
        and not recipe.upgrades_crds
        and in_crds & bump.new_crds.keys()
    ):
        yield Note(
            f"{title} will not apply the new CRDs, which are in its chart's crds/. To have it do "
            "so, set its upgrade.crds to CreateReplace."
        )


def _failed(sides: Sides, bump: Bump, error: RenderError) -> Iterator[Evidence]:
    pair = bump.pair
    is_new = bool(bump.new.error)
    when = "after" if is_new else "before"
    message = f"{bump.deployment.title} was not rendered {when} the change: {error}."
    inputs = sides.after.inputs(pair.new).files if pair.new else set()
    texts = map(sides.change.after.text, sides.change.paths & inputs)
    may_hold_a_release = (
        error.text is None or pair.needs_fetching or any(map(_MAY_PIN.search, texts))
    )
    # A kustomization can set a version in a release that it does not name.
    may_hold_a_release |= bool(_MAY_PIN.search(error.text or ""))
    is_broken_by_it = (
        is_new
        and pair.old
        and not bump.old.error
        and error.text
        and not isinstance(bump.deployment.recipe, LoneFile)
    )
    if is_broken_by_it or (may_hold_a_release and (is_new or pair.needs_fetching)):
        yield Gap(Source.CHARTS, GapCause.FAILED, message, _PUT_RIGHT if is_new else _BY_HAND)
    else:
        yield Note(message)


def _pinning_objects(bump: Bump) -> Iterator[Gap]:
    earlier = {
        item.identity: item for item in bump.old.manifests if item.kind.group_kind in _PINNING
    }
    for item in (item for item in bump.new.manifests if item.identity in earlier):
        fields = _PINNING[item.kind.group_kind]
        old = earlier[item.identity].place["spec"]
        if any(item.place["spec"][field].value != old[field].value for field in fields):
            message = f"{item.kind.kind} {item.title} names another release, which is not fetched."
            yield Gap(Source.FILES, GapCause.PARTIAL, message, _BY_HAND)
