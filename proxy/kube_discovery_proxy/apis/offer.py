"""What a chart is told of its cluster."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.release import Release


class Offer(NamedTuple):
    """Helm's `.Capabilities`."""

    kube_version: str
    # Each as `group/version` or `group/version/Kind`.
    apis: frozenset[str]
    # With it, a chart is rendered anew though it has had this offer before.
    is_repeat: bool = False

    @classmethod
    def of(cls, release: Release, kinds: Iterable[Kind]) -> Self:
        return cls(f"{release}.0", frozenset()).adding(kinds)

    @classmethod
    def default(cls, release: Release) -> Self:
        """Offer what a release of Kubernetes serves unless it is told otherwise."""
        return cls.of(release, lifecycle.served_by(release))

    def adding(self, kinds: Iterable[Kind]) -> Self:
        """Offer these too. One with no kind stands for its version alone."""
        names = {name for kind in kinds for name in (kind.api_version, str(kind).rstrip("/"))}
        return self._replace(apis=self.apis | names)
