"""One thing that is rendered and applied as a whole, and the cluster that it goes to."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from kube_discovery_proxy.rendering.recipes.recipe import Recipe

_OF_ONE_CLUSTER = re.compile(r"(?:.*?/)?clusters/(?!(?:base|common|shared|all|_[^/]*)/)[^/]+(?=/)")


class Installer(Enum):
    UNKNOWN = auto()
    ARGO_CD = auto()
    FLUX = auto()
    # For a HelmRelease.
    HELM = auto()


class Cluster(NamedTuple):
    """What the files say of a cluster. With nothing set, it may be any."""

    # The folder that a cluster is bootstrapped from.
    folder: str = ""
    server: str = ""
    name: str = ""

    @classmethod
    def of_file(cls, path: str) -> "Cluster":
        """Take a file under clusters/NAME/ to be for that cluster alone."""
        match = _OF_ONE_CLUSTER.match(path)
        return cls(match[0]) if match else cls()

    def may_be(self, other: "Cluster") -> bool:
        if self.server and other.server and self.server != other.server:
            return False
        if self.name and other.name and not (self.server and other.server):
            return self.name == other.name
        shorter, longer = sorted((f"{self.folder}/", f"{other.folder}/"), key=len)
        return shorter == "/" or longer.startswith(shorter)


@dataclass(frozen=True, eq=False)
class Deployment:
    recipe: Recipe
    # Such as "Application argocd/shop", or a path for what nothing is known to install.
    title: str
    # Where it is written.
    file: str
    installer: Installer = Installer.UNKNOWN
    cluster: Cluster = Cluster()  # noqa: RUF009 (a tuple)
    # Whether its installer deletes what it no longer renders.
    prunes: bool = False
    project: str = ""
    # The deployment that has it among its objects.
    parent: "Deployment | None" = None

    @property
    def name(self) -> str:
        return self.title.rpartition(" ")[2].rpartition("/")[2]

    @property
    def line(self) -> tuple[str, ...]:
        """Its title after those of its parents. It is the same in another commit."""
        return (*self.parent.line, self.title) if self.parent else (self.file, self.title)

    @property
    def home(self) -> Cluster:
        """The cluster of the controller that acts on the Applications among its objects."""
        if self.installer is Installer.UNKNOWN:
            return Cluster.of_file(self.file)
        return self.cluster
