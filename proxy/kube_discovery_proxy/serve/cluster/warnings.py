"""What a server's `Warning` headers have said of its APIs."""

from collections.abc import Sequence

from cachetools import LRUCache

from kube_discovery_proxy.apis import warning
from kube_discovery_proxy.apis.lifecycle import Lifecycle
from kube_discovery_proxy.apis.names import Api


class Warnings:
    def __init__(self) -> None:
        self.about: LRUCache[Api, Lifecycle] = LRUCache(1024)
        self._unrelated: LRUCache[str, bool] = LRUCache(64)

    def hear(self, api: Api, warnings: Sequence[str], *, read: bool) -> bool:
        """Whether these deprecate the API. `read` says that they came with a successful read."""
        said = None
        if warnings:
            related = [text for text in warnings if text not in self._unrelated]
            said = warning.deprecation(related, api, read=read)
        if said:
            # So that writes are flagged too, where a CRD's own wording could be about a field.
            self.about[api] = said
        elif read and self.about:
            self.about.pop(api, None)
        return said is not None

    def ignore(self, warnings: Sequence[str]) -> None:
        """Remember warnings that came with a request for no API, and so are about the caller."""
        self._unrelated.update(dict.fromkeys(warnings, True))
