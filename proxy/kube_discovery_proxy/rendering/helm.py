"""Rendering a chart for a release of Kubernetes, with the user's helm and with no cluster."""

import os
import re
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.manifests.tree import pairs
from kube_discovery_proxy.rendering.chart_values import Values
from kube_discovery_proxy.system import programs, yamltext
from kube_discovery_proxy.system.programs import ProgramError

_SOURCE = re.compile(rb"^# Source: ([^/\n]*/.*)\n", re.MULTILINE)

# The files in which a chart lists its dependencies.
_LISTS = ("Chart.yaml", "requirements.yaml")
# The documents of each template, by its path in the chart.
Rendered = dict[str, list[bytes]]


def render(
    chart: Path, release: Release, kinds: Collection[Kind] = (), flags: Sequence[str] = ()
) -> Rendered:
    rendered: Rendered = {}
    for source, document in sources(template(chart, release, kinds, flags)):
        rendered.setdefault(source.partition("/")[2], []).append(document)
    return rendered


def sources(output: bytes) -> Iterator[tuple[str, bytes]]:
    """Part what Helm has rendered by the file that each part names, after its chart's name."""
    _, *parts = _SOURCE.split(output)
    return ((name.decode(errors="replace").strip(), document) for name, document in pairs(parts))


def template(
    chart: Path, release: Release, kinds: Collection[Kind] = (), flags: Sequence[str] = ()
) -> bytes:
    """Run `helm template`, offering these kinds, or else those that the release has by default."""
    kinds = kinds or lifecycle.served_by(release)
    offered = sorted({*map(str, kinds), *(kind.api_version for kind in kinds)})
    flags = [*flags, *(f"--api-versions={api}" for api in offered)]
    flags += f"--kube-version={release}.0", "--include-crds"
    try:
        with tempfile.TemporaryDirectory() as no_plugins:
            env = {"KUBECONFIG": os.devnull, "HELM_PLUGINS": no_plugins}
            return programs.run("helm", "template", *flags, chart.absolute(), env=env)
    except ProgramError as error:
        if b"library charts are not installable" in error.said:
            return b""
        raise


def render_folder(chart: Path, release: Release, values: Values | None = None) -> Rendered:
    """Render a chart in a tree with these values, and without the dependencies that it lacks."""
    with tempfile.TemporaryDirectory() as scratch:
        flags = [f"--set={parameter}" for parameter in values.parameters] if values else []
        files = [chart.absolute() / name for name in values.files] if values else []
        if values and values.inline:
            files.append(Path(scratch, "values.yaml"))
            files[-1].write_text(values.inline)
        flags += (f"--values={path}" for path in files if path.is_file())
        if missing_dependencies(chart):
            chart = _without_missing(chart, Path(scratch, "chart"))
        return render(chart, release, flags=flags)


def missing_dependencies(chart: Path) -> list[str]:
    """Name the dependencies that a chart lists and does not hold."""
    listed = (
        dependency for name in _LISTS for dependency in _settings(chart / name)["dependencies"]
    )
    return [
        dependency["name"].text
        for dependency in listed
        if not _is_held(chart, dependency["name"].text)
    ]


def copied(chart: Path, copy: Path) -> Path:
    """Copy a chart, with each dependency that it takes from a folder and does not hold."""
    skip = shutil.ignore_patterns(".git")
    shutil.copytree(chart, copy, ignore=skip, copy_function=shutil.copyfile)
    for each in (
        dependency for name in _LISTS for dependency in _settings(chart / name)["dependencies"]
    ):
        name = each["name"].text
        url = each["repository"].text
        folder = chart / url.removeprefix("file://")
        is_near = url.startswith("file://") and (folder / "Chart.yaml").is_file()
        if is_near and re.fullmatch(r"\w[\w.-]*", name) and not _is_held(copy, name):
            shutil.copytree(
                folder, copy / "charts" / name, ignore=skip, copy_function=shutil.copyfile
            )
    return copy


def _without_missing(chart: Path, copy: Path) -> Path:
    try:
        copied(chart, copy)
        for path in (copy / name for name in _LISTS):
            settings = _settings(path)
            if listed := settings["dependencies"]:
                held = [
                    dependency.value
                    for dependency in listed
                    if _is_held(copy, dependency["name"].text)
                ]
                path.write_text(yamltext.dump(settings.value | {"dependencies": held}))
    except OSError as error:
        raise ProgramError(f"it could not be copied ({error.strerror or 'a file in it'})") from None
    return copy


def _settings(path: Path) -> Cursor:
    with suppress(OSError, yaml.YAMLError, IndexError):  # helm then says what is wrong
        return Cursor(Text.of(path.read_bytes()).roots[0].value)
    return Cursor(None)


def _is_held(chart: Path, name: str) -> bool:
    held = (chart / "charts").glob("*")
    return any(
        re.fullmatch(rf"{re.escape(name)}(-v?\d.*)?", path.name)
        or _settings(path / "Chart.yaml")["name"].text == name
        for path in held
    )


def is_packed_chart(archive: Path) -> bool:
    """Tell whether an archive may hold a chart. Of a damaged one, helm says what is wrong."""
    try:
        with tarfile.open(archive, "r:gz") as tar:
            return any(re.fullmatch(r"[^/]+/Chart\.yaml", member.name) for member in tar)
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        return True
