"""The sets of values that a tree gives to its charts."""

import json
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml

from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import Object, Text

_BESIDE = ("values[-_.]*.y*ml", "*[-_.]values.y*ml", "values/*.y*ml")


class Values(NamedTuple):
    """One way to render a chart."""

    # Where it was found.
    origin: str
    files: tuple[str, ...] = ()
    # YAML that overrides the files.
    inline: str = ""
    # As name=value.
    parameters: tuple[str, ...] = ()


def beside(chart: Path) -> Iterator[Values]:
    for path in sorted({path for glob in _BESIDE for path in chart.glob(glob) if path.is_file()}):
        yield Values(str(path), (str(path.relative_to(chart)),))


def may_give(text: str) -> bool:
    return "helm.toolkit.fluxcd.io/" in text or ("argoproj.io/" in text and "helm" in text)


def in_files(files: Iterable[str]) -> Iterator[tuple[str, Values]]:
    for file in files:
        with suppress(OSError, yaml.YAMLError):  # the scan reports it
            for item in Text.of(Path(file).read_bytes()).each_object(whole=True):
                yield from _given_by(item, file)


def _given_by(item: Object, origin: str) -> Iterator[tuple[str, Values]]:
    """Find what an Application or a HelmRelease gives to a chart in Git, with the chart's path."""
    spec = item.place["spec"]
    if item.kind.group == "helm.toolkit.fluxcd.io":
        chart = spec["chart.spec"]
        path = chart["chart"].text
        files = tuple(
            posixpath.relpath(f"/{name}", f"/{path}") for name in _texts(chart["valuesFiles"])
        )
        if chart["sourceRef.kind"].text != "HelmRepository":
            yield path, Values(origin, files, json.dumps(spec["values"].value or {}))
    elif item.kind.group == "argoproj.io":
        spec = spec["template.spec"] or spec
        for source in (spec["source"], *spec["sources"]):
            if helm := source["helm"]:
                inline = helm["valuesObject"].value
                values = json.dumps(inline) if inline else helm["values"].text
                pairs = tuple(f"{p['name'].text}={p['value'].value}" for p in helm["parameters"])
                yield source["path"].text, Values(origin, _texts(helm["valueFiles"]), values, pairs)


def is_at(chart: Path, path: str) -> bool:
    """Whether a path from the root of a repository may be this chart's."""
    parts = Path(posixpath.normpath(f"/{path}")).parts[1:]
    whole = chart.resolve()
    return (
        whole.parts[-len(parts) :] == parts if parts else bool(path) and (whole / ".git").exists()
    )


def _texts(items: Cursor) -> tuple[str, ...]:
    return tuple(item.text for item in items if item.text)
