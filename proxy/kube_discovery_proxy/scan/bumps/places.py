"""The line that a person must edit, to change a field of something that is rendered."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import yaml

from kube_discovery_proxy.findings.finding import Place
from kube_discovery_proxy.manifests.edits import Path
from kube_discovery_proxy.manifests.objects import Object, Text
from kube_discovery_proxy.rendering.documents import Manifest
from kube_discovery_proxy.rendering.repository.deployments import Deployment, Installer
from kube_discovery_proxy.rendering.repository.touched import Sides
from kube_discovery_proxy.rendering.template_lines import Placer

_ABSENT = object()


class Locator:
    def __init__(self, sides: Sides) -> None:
        self._survey = sides.after
        self._tree = sides.change.after
        self._top = sides.change.top
        self._text = lru_cache(16)(lambda path: Text(self._tree.text(path)))

    def place(self, deployment: Deployment, item: Manifest, path: Path) -> Place:
        file, line = self._as_written(item, path) or self._likeliest(deployment, item, path)
        owner = "" if deployment.installer is Installer.UNKNOWN else deployment.title
        return Place(os.path.relpath(self._top / file), line, item.title, owner, deployment.project)

    def _as_written(self, item: Manifest, path: Path) -> tuple[str, int] | None:
        """Find the field in the object's own file, unless something else has changed it."""
        document = item.document
        if document.tree is not self._tree or document.chart is not None:
            return None
        text = self._text(document.file)
        for written in _namesakes(text, item):
            if _at(written.place.value, path) == _at(item.value, path):
                return document.file, text.line(written.document, (*written.place.path, *path))
        return None

    def _likeliest(self, deployment: Deployment, item: Manifest, path: Path) -> tuple[str, int]:
        """Search the patches, the values and the template for the field's key and its value."""
        own = item.document.file if item.document.tree is self._tree else ""
        key = next((step for step in reversed(path) if isinstance(step, str)), "")
        value = _at(item.value, path)
        spelled = str(value).lower() if isinstance(value, str | int | float) else ""
        best = False, False, False
        found = (deployment.file, 0)
        if self._tree.text(own):
            found = own, Placer(self._tree.text(own)).first_line(item.kind)
        for file in self._candidates(deployment, item, own):
            text = self._tree.text(file)
            is_about_it = item.name in text or item.kind.kind in text
            for number, line in enumerate(text.splitlines() if key or spelled else (), 1):
                has_key = key in re.findall(r"[\w.-]+", line.partition("#")[0])
                has_value = bool(spelled) and spelled in re.findall(
                    r"[^\s\"',{}\[\]]+", line.lower()
                )
                # A short value is found anywhere by chance.
                has_value = has_value and (has_key or "value" in line or len(spelled) > 3)
                score = has_value, has_key, is_about_it
                if (has_key or has_value) and score > best:
                    best = score
                    found = file, number
        return found

    def _candidates(self, deployment: Deployment, item: Manifest, own: str) -> Iterator[str]:
        """Give the files that can set a field, those that would override the others first."""
        inputs = self._survey.inputs(deployment)
        yield deployment.file
        others = (
            f
            for f in inputs.files - inputs.objects
            if "/templates/" not in f"/{f}" and "/crds/" not in f"/{f}"
        )
        yield from sorted(others, key=lambda file: (file.endswith("/values.yaml"), file))
        yield own


def _namesakes(text: Text, item: Manifest) -> list[Object]:
    """Find what an object may be in its file. An overlay may have added to its name."""
    with suppress(yaml.YAMLError):
        same = (o for o in text.objects if o.kind.kind == item.kind.kind and o.name in item.name)
        return sorted(same, key=lambda written: (written.title != item.title, -len(written.name)))[
            :1
        ]
    return []


def _at(value: Any, path: Path) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return _ABSENT
    return value
