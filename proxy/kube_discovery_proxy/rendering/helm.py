"""Running `helm template`, with no cluster, no plugin and no network."""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.manifests.tree import pairs
from kube_discovery_proxy.rendering import failures, trees
from kube_discovery_proxy.rendering.charts import Chart
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.system import programs
from kube_discovery_proxy.system.programs import ProgramError

_SOURCE = re.compile(r"^# Source: ([^/\n]*/.*)\n", re.MULTILINE)
_IN_CRDS = re.compile(r"[^/]+/(charts/[^/]+/)*crds/")
# Helm lives for a moment, so it need hardly collect its garbage.
_QUICK = {"GOGC": "800", "GOMEMLIMIT": "400MiB", "GOMAXPROCS": "1"}


@dataclass(frozen=True)
class Settings:
    """All that is given to a chart, besides what it is told of the cluster."""

    name: str = "release-name"
    namespace: str = "default"
    # The contents of its value files. A later one wins.
    values: tuple[bytes, ...] = ()
    # Such as `--set=a=b`.
    flags: tuple[str, ...] = ("--include-crds",)
    # For --set-file: each key with its content.
    files: tuple[tuple[str, bytes], ...] = ()
    # Whether the chart's own values.yaml counts.
    has_defaults: bool = True

    @property
    def text(self) -> str:
        contents = (*self.values, *(content for _, content in self.files))
        return "\n".join([*self.flags, *(content.decode(errors="replace") for content in contents)])


def write(chart: Chart, scratch: Path, *, has_defaults: bool) -> Path:
    files = {
        name: content
        for name, content in chart.files.items()
        # Helm would fetch any URL that a schema names.
        if not name.endswith("values.schema.json") and (has_defaults or name != "values.yaml")
    }
    return trees.write(files, Path(tempfile.mkdtemp(dir=scratch)))


def template(chart: Chart, folder: Path, settings: Settings, offer: Offer) -> str:
    """Render a chart that has been written to a folder."""
    for name in (settings.name, *(key for key, _ in settings.files)):
        if re.search(r"[={},]", name):  # helm would take it for a template, or for a path
            raise RenderError("the name of its release or of a parameter is not plain", chart.text)
    with tempfile.TemporaryDirectory(dir=folder.parent) as own:

        def saved(content: bytes) -> str:
            with tempfile.NamedTemporaryFile(dir=own, delete=False) as file:
                file.write(content)
            return file.name

        flags = [
            f"--name-template={settings.name}",
            f"--namespace={settings.namespace}",
            f"--kube-version={offer.kube_version}",
            *(f"--api-versions={api}" for api in sorted(offer.apis)),
            *(f"--values={saved(content)}" for content in settings.values),
            *settings.flags,
            *(f"--set-file={key}={saved(content)}" for key, content in settings.files),
        ]
        env = _QUICK | {"KUBECONFIG": os.devnull, "HELM_PLUGINS": own}
        try:
            output = programs.run("helm", "template", *flags, folder, env=env)
        except ProgramError as error:
            if "library charts are not installable" in error.said:
                return ""
            raise failures.of_rendering(error, f"{chart.text}\n{settings.text}") from None
    return output.decode(errors="replace")


def sources(output: str) -> Iterator[tuple[str, str]]:
    """Part what Helm has rendered by the file that each part names, after its chart's name."""
    _, *parts = _SOURCE.split(output)
    return ((name.strip(), document) for name, document in pairs(parts))


def is_in_crds(source: str) -> bool:
    return bool(_IN_CRDS.match(source))
