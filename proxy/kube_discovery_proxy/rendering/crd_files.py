"""Reading CRDs: those that `--crds` names, and those that a work tree has."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cmp_to_key
from itertools import combinations
from pathlib import Path

import yaml

from kube_discovery_proxy.apis import crds, lifecycle
from kube_discovery_proxy.apis.definition import Definition, FromChart
from kube_discovery_proxy.apis.keywords import MalformedError
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.coverage import Coverage
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.manifests import kustomization, walk
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import MAX_BYTES, Object, Text
from kube_discovery_proxy.manifests.tree import MAX_DEPTH
from kube_discovery_proxy.manifests.walk import Found, Walk
from kube_discovery_proxy.rendering import charts, helm, renderer
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.trees import Folder
from kube_discovery_proxy.system import yamlfile, yamltext

CRD = Kind("apiextensions.k8s.io", "v1", "CustomResourceDefinition")
_PIPE = "into --crds -"

# The CRDs of one input, by name.
_Input = dict[str, Definition]


def read(names: Sequence[str], *, has_release: bool = False) -> list[Definition]:
    """Read each input, and sort them from the installed to the newest.

    Of two with the same versions, the later counts as newer. What came from a cluster counts as
    installed, unless nothing else names a release.
    """
    inputs = {name: _read_one(name) for name in names}
    for (name, one), (other_name, other) in combinations(inputs.items(), 2):
        if {-1, 1} <= _ages(one, other):
            raise UserError(
                f"--crds {name} and {other_name} each have a CRD with newer versions than the "
                "other, so neither is the newer release; give only one of them"
            )
    found = [
        definition
        for one in sorted(inputs.values(), key=cmp_to_key(_age))
        for definition in one.values()
    ]
    if not has_release and all(definition.is_installed for definition in found):
        return [replace(definition, is_installed=False) for definition in found]
    return found


def in_trees(folders: Iterable[Path], is_ignored: Callable[[Path], bool]) -> Iterator[Definition]:
    """Find the CRDs that a repository installs itself. A file that cannot be read is passed by."""
    for path in walk.files_in(folders, lambda name: name.endswith((".yaml", ".yml", ".json"))):
        with suppress(OSError, UserError):
            if path.is_file() and not is_ignored(path):
                found = in_text(_content(path), os.path.relpath(path))
                yield from (replace(definition, is_installed=True) for definition in found)


def in_text(data: bytes, origin: str) -> list[Definition]:
    if len(data) > MAX_BYTES:
        raise UserError(f"{origin}: larger than {MAX_BYTES >> 20} MiB; split it")
    text = Text.of(data)
    if CRD.kind not in text.text:
        return []
    try:
        items = text.each_object(whole=True)
        return [_definition(item, origin) for item in items if item.kind == CRD]
    except yaml.YAMLError as error:
        raise UserError(yamltext.explain(error, origin, MAX_DEPTH)) from None


def _definition(item: Object, origin: str) -> Definition:
    try:
        return Definition.of(item.place.value, origin)
    except MalformedError as error:
        raise UserError(
            f"{origin}: the CRD {item.title} is not valid: {error}; repair it"
        ) from None


def _rendered(data: bytes, origin: str) -> Iterator[Definition]:
    """Read a pipe, in which `helm template` may have named the file of each document."""
    found = in_text(data, origin)
    origins = {
        name: FromChart(source.partition("/")[0], "", helm.is_in_crds(source))
        for source, document in helm.sources(Text.of(data).text)
        for name in (definition.crd.name for definition in in_text(document.encode(), origin))
    }
    return (replace(definition, chart=origins.get(definition.crd.name)) for definition in found)


def _in_chart(path: Path) -> Iterator[Definition]:
    whole = path.resolve()
    with renderer.started(may_fetch=True) as own:
        tree = Folder(Path(whole.anchor))
        offer = Offer.default(lifecycle.NEWEST)
        output = own.chart(tree, str(whole.relative_to(whole.anchor)), helm.Settings(), offer)
    for document in output.documents:
        chart = FromChart(output.versions[0].name, str(path.absolute()), document.is_in_crds)
        for definition in in_text(document.text.encode(), str(path / document.template)):
            yield replace(definition, chart=chart)


def _read_one(name: str) -> _Input:
    found: _Input = {}
    for definition in _definitions(name):
        first = found.setdefault(definition.crd.name, definition)
        if not first.is_like(definition):
            raise UserError(
                f"--crds {name} has two different CRDs named {definition.crd.name}, "
                f"in {first.origin} and {definition.origin}; "
                "give the files of one release and one channel"
            )
    if not found:
        raise UserError(
            f"--crds {name} has no CRD of {CRD.group}/v1; pass the release's YAML, or pipe "
            f"`helm template --include-crds`, with the values that turn the CRDs on, {_PIPE}"
        )
    return found


def _definitions(name: str) -> Iterator[Definition]:
    if name == "-":
        yield from _rendered(sys.stdin.buffer.read(MAX_BYTES + 1), "stdin")
        return
    walker = Walk(Coverage())
    is_pipe = os.path.exists(name) and not (Path(name).is_dir() or Path(name).is_file())  # noqa: PTH110
    for found, path in [(Found.FILE, Path(name))] if is_pipe else walker.over([name]):
        try:
            if path.name in kustomization.NAMES:
                _check_plain(path, is_named=path == Path(name))
            elif found is Found.FILE:
                yield from (_rendered if is_pipe else in_text)(_content(path), str(path))
            elif found is Found.CHART or (found is Found.ARCHIVE and charts.is_packed(path)):
                yield from _in_chart(path)
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}; check --crds") from None
        except RenderError as error:
            raise UserError(
                f"{path}: the chart was not rendered; {error}; "
                f"pipe `helm template --include-crds`, with your values, {_PIPE}"
            ) from None
    if gaps := walker.coverage.gaps:
        raise UserError(f"cannot read all of --crds {name}: {gaps[0].sentence}")


def _check_plain(path: Path, *, is_named: bool) -> None:
    """Refuse a kustomization, unless it builds just the files that lie beside it."""
    settings = Cursor(yamlfile.plain(yamlfile.load(_content(path), str(path))))
    listed = {path.parent / name for name in kustomization.inputs(settings)}
    keys = {field.path[-1] for field in settings} - {"apiVersion", "kind", "resources"}
    if is_named or keys or listed != set(path.parent.glob("*.y*ml")) - {path}:
        raise UserError(
            f"{path} may build other CRDs than its folder holds; "
            f"pipe `kustomize build {path.parent}` {_PIPE}"
        )


def _age(one: _Input, other: _Input) -> int:
    return sum(_ages(one, other))


def _ages(one: _Input, other: _Input) -> set[int]:
    """Compare the CRDs that two inputs share. Each gives -1 if the first's is older, 0 or 1."""

    def key(definition: Definition) -> tuple[object, ...]:
        ranks = list(map(crds.rank, definition.newest_first))
        return not definition.is_installed, ranks[:1], ranks[-1:], crds.rank(definition.crd.storage)

    pairs = [(key(one[name]), key(other[name])) for name in one.keys() & other.keys()]
    return {(a > b) - (a < b) for a, b in pairs}


def _content(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)
