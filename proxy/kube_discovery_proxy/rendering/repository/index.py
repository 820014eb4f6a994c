"""The manifests of a tree as they are written. A file is parsed only once it is asked for."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from kube_discovery_proxy.manifests import kustomization
from kube_discovery_proxy.rendering import documents
from kube_discovery_proxy.rendering.charts import CHART_FILE
from kube_discovery_proxy.rendering.documents import Document, Manifest
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.git import Git
from kube_discovery_proxy.rendering.inputs import MANIFESTS
from kube_discovery_proxy.rendering.trees import Tree, join
from kube_discovery_proxy.system.programs import ProgramError

_NAME = re.compile(r"""name["']?: *["']?([\w.-]+)""", re.ASCII)
_OF_A_CHART = ("templates", "charts", "crds")
# A tag or a commit, as against a branch.
_FIXED = re.compile(r"\d\.\d|^v\d|^[0-9a-f]{7,64}$")

# Both sides of a change have most texts in common.
_parsed = lru_cache(20_000)(documents.parsed)


def manifests_in(document: Document) -> list[Manifest]:
    """Parse a document, or raise `RenderError`."""
    if "apiversion" not in document.text.lower():
        return []
    return list(documents.manifests(document, _parsed(document.text)))


class Index:
    def __init__(self, tree: Tree, remotes: Iterable[str] = ()) -> None:
        self.tree = tree
        self._remotes = set(map(_address, remotes))
        self.paths = list(tree.under("", follows=False))
        holders = {posixpath.dirname(p) for p in self.paths if posixpath.basename(p) == CHART_FILE}
        inner = tuple(f"{join(folder, name)}/" for folder in holders for name in _OF_A_CHART)
        own = [path for path in self.paths if not path.startswith(inner)]
        self.charts = sorted(folder for folder in holders if not f"{folder}/".startswith(inner))
        names = kustomization.NAMES
        self.kustomizations = [path for path in own if posixpath.basename(path) in names]
        self.file_names = set(map(posixpath.basename, self.paths))
        self.manifests = [path for path in own if path.endswith(MANIFESTS)]

    def holding(self, pattern: re.Pattern[str], paths: Iterable[str]) -> list[str]:
        return [path for path in paths if pattern.search(self.tree.text(path))]

    def objects(self, paths: Iterable[str]) -> Iterator[Manifest]:
        for path in paths:
            with suppress(RenderError):  # `scan` reports it
                yield from manifests_in(Document(self.tree.text(path), self.tree, path))

    def naming(self, name: str) -> list[str]:
        """Find the files in which anything has this name, or is referred to by it."""
        return self._by_name.get(name, [])

    def is_here(self, url: str, revision: str, paths: list[str]) -> bool:
        """Tell whether a repository is this tree: by its remotes, or else by the paths in use."""
        if _FIXED.search(revision):
            return False
        if _address(url) in self._remotes:
            return True
        if url and self._names_itself:
            return False
        starts = [re.split(r"[*?\[{$]", path)[0].strip("./") for path in paths]
        with suppress(RenderError):
            if any(start and self.tree.resolve(join("", start))[1] for start in starts):
                return True
        return not any(starts) and not (url and self._remotes)

    @cached_property
    def _names_itself(self) -> bool:
        """Whether the manifests know the tree by one of its remotes, as those of a fork do not."""
        ends = [remote.partition("/")[2] for remote in self._remotes if "/" in remote]
        pattern = rf"(?:repoURL|url)\W+\S*(?:{'|'.join(map(re.escape, ends))})(?![\w-])"
        return bool(ends) and any(
            re.search(pattern, self.tree.text(path), re.IGNORECASE) for path in self.manifests
        )

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict[str, list[str]](list)
        for path in self.manifests:
            for name in set(_NAME.findall(self.tree.text(path))):
                found[name].append(path)
        return found


def remotes_of(top: Path) -> list[str]:
    with suppress(ProgramError):
        if (top / ".git").exists():
            entries = Git(top).lines("config", "-z", "--get-regexp", r"^remote\..*\.url$")
            return [*(entry.partition("\n")[2] for entry in entries), top.as_uri()]
    return []


def _address(url: str) -> str:
    """Spell a repository in the same way for HTTPS and SSH."""
    bare = re.sub(r"^\w+://|[^/@]*@|:\d+(?=/)", "", url.lower())
    return bare.replace(":", "/").rstrip("/").removesuffix(".git")
