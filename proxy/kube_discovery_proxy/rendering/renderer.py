"""The one renderer. It runs helm and kustomize side by side, and equal runs once."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from cachetools import LRUCache

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.rendering import charts, helm, kustomize
from kube_discovery_proxy.rendering.documents import Document, Output, text_of, texts_of
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.fetching import Fetcher, Pin, Way
from kube_discovery_proxy.rendering.inputs import Finder
from kube_discovery_proxy.rendering.kustomizations import Settings
from kube_discovery_proxy.rendering.trees import Listed, Tree, join
from kube_discovery_proxy.system import programs
from kube_discovery_proxy.system.once import Once

T = TypeVar("T")
R = TypeVar("R")

# How many outputs are remembered.
MAX_REMEMBERED = 256
# More than there are cores, since some wait for a fetch.
AT_ONCE = min((os.cpu_count() or 1) + 2, 16)


class Renderer:
    """Whatever fails in it raises `RenderError`. Any thread may call it."""

    def __init__(
        self, scratch: Path, pool: ThreadPoolExecutor, *, may_fetch: bool, is_exact: bool = False
    ) -> None:
        self.fetcher = Fetcher(scratch, may_fetch=may_fetch)
        self.pool = pool
        self._scratch = scratch
        self._may_fetch = may_fetch
        self._is_exact = is_exact
        self._charts = Once()
        self._outputs = Once(LRUCache(MAX_REMEMBERED))

    @cached_property
    def offline(self) -> "Renderer":
        """One that leaves out whatever it would have to fetch."""
        if not self._may_fetch:
            return self
        return Renderer(self._scratch, self.pool, may_fetch=False, is_exact=self._is_exact)

    @cached_property
    def exact(self) -> "Renderer":
        """One that also builds the labels and the images, which no other judgement depends on."""
        return Renderer(self._scratch, self.pool, may_fetch=self._may_fetch, is_exact=True)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Work on several items at once, and give the results in order."""
        return self.pool.map(work, items)

    def chart(self, tree: Tree, path: str, settings: helm.Settings, offer: Offer) -> Output:
        chart = self._charts((tree, path), lambda: charts.read(self.fetcher, tree, path))
        has_defaults = settings.has_defaults
        write = partial(helm.write, chart, self._scratch, has_defaults=has_defaults)
        folder = self._charts((chart.digest, has_defaults), write)
        is_told = chart.sees_the_cluster or "Capabilities" in settings.text
        key = chart.digest, settings, offer if is_told else None, offer.is_repeat
        output = self._outputs(key, lambda: helm.template(chart, folder, settings, offer))
        documents = [
            Document(
                text,
                tree,
                join(path, source.partition("/")[2]),
                path,
                is_in_crds=helm.is_in_crds(source),
            )
            for source, text in helm.sources(output)
        ]
        texts = [chart.text, settings.text]
        return Output(documents, [*chart.not_fetched], [], [*chart.versions], texts)

    def kustomization(
        self,
        tree: Tree,
        folder: str,
        settings: Settings,
        offer: Offer,
        given: list[Document] | None = None,
    ) -> Output:
        """Build these settings as if they were in a folder, with some `given` objects besides."""

        def render_chart(holder: Tree, path: str, values: helm.Settings, entry: Cursor) -> Output:
            return self.chart(holder, path, values, overridden(offer, entry))

        copy = kustomize.Copy(self.fetcher, render_chart)
        copy.add(tree, folder, settings, given)
        builds, as_written = copy.builds(is_exact=self._is_exact)
        built = "---\n".join(
            self._outputs(charts.digest_of(files), partial(kustomize.build, files, self._scratch))
            for files in builds
        )
        generated = Document("", tree, join(folder, "kustomization.yaml"))
        return replace(copy.output, documents=[*as_written, *copy.documents(built, generated)])


def overridden(offer: Offer, settings: Cursor) -> Offer:
    """Let the `kubeVersion` and `apiVersions` of some settings take the place of the cluster's."""
    return offer._replace(
        kube_version=text_of(settings["kubeVersion"]) or offer.kube_version,
        apis=frozenset(texts_of(settings["apiVersions"])) or offer.apis,
    )


@contextmanager
def started(*, may_fetch: bool) -> Iterator[Renderer]:
    with tempfile.TemporaryDirectory(prefix=f"{NAME}-", ignore_cleanup_errors=True) as scratch:
        pool = ThreadPoolExecutor(AT_ONCE)
        try:
            yield Renderer(Path(scratch), pool, may_fetch=may_fetch)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            programs.end_all()


@dataclass(frozen=True, eq=False)
class Site:
    """A renderer, with the tree that the user has at hand. For live objects that is empty."""

    renderer: Renderer
    tree: Tree = Listed.of({})  # noqa: RUF009 (it never changes)

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.tree)

    def open(self, pin: Pin) -> Tree:
        if pin.way is Way.HERE:
            return self.tree
        if not pin.url:
            raise RenderError("it names no repository")
        return self.renderer.fetcher.tree(pin)
