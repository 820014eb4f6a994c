"""Rendering a chart for a release of Kubernetes, with the user's helm and with no cluster."""

import os
import re
import tarfile
import tempfile
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind, api_version
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.runtime import programs
from kube_discovery_proxy.runtime.programs import ProgramError

_SOURCE = re.compile(rb"^# Source: [^/\n]*/(.*)\n", re.MULTILINE)

# The documents of each template, by its path in the chart.
Rendered = dict[str, list[bytes]]


def render(
    chart: Path, release: Release, kinds: Collection[Kind] = (), flags: Sequence[str] = ()
) -> Rendered:
    """Run `helm template`, offering these kinds, or else those that the release has by default."""
    kinds = kinds or lifecycle.served_by(release)
    offered = sorted({*map(str, kinds), *(api_version(*kind[:2]) for kind in kinds)})
    flags = [*flags, *(f"--api-versions={each}" for each in offered)]
    flags += f"--kube-version={release}.0", "--include-crds"
    try:
        with tempfile.TemporaryDirectory() as no_plugins:
            env = {"KUBECONFIG": os.devnull, "HELM_PLUGINS": no_plugins}
            output = programs.run("helm", "template", *flags, chart.absolute(), env=env)
    except ProgramError as error:
        if b"library charts are not installable" in error.said:
            return {}
        raise
    _, *parts = _SOURCE.split(output)
    rendered: Rendered = {}
    for name, document in zip(parts[::2], parts[1::2], strict=True):
        rendered.setdefault(name.decode(errors="replace").strip(), []).append(document)
    return rendered


def is_packed_chart(archive: Path) -> bool:
    """A damaged archive may be one, and helm then says what is wrong with it."""
    try:
        with tarfile.open(archive, "r:gz") as tar:
            return any(re.fullmatch(r"[^/]+/Chart\.yaml", member.name) for member in tar)
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        return True
