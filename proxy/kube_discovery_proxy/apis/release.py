"""Kubernetes releases, such as 1.32."""

import re
from typing import NamedTuple, Self

from kube_discovery_proxy.text import clip

# Takes 1.30, v1.30, 1.30.2-gke.100, v1.23.8+k3s1, and the "1.21+" of /version on EKS.
_RELEASE = re.compile(r"v?(1)\.([0-9]{1,3})(?:[.+-][\w.+-]*)?", re.IGNORECASE)


class Release(NamedTuple):
    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _RELEASE.fullmatch(text.strip())
        if not match:
            raise ValueError(f"{clip(text)!r} is not a Kubernetes release; write it like 1.32")
        return cls(int(match[1]), int(match[2]))

    def next(self) -> "Release":
        return Release(self.major, self.minor + 1)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


def target_for(server: Release, chosen: Release | None) -> Release:
    """Give the release to get ready for."""
    return chosen or server.next()


def reached(event: Release | None, release: Release | None) -> bool:
    """Whether something that happens in release `event` has happened by `release`."""
    return event is not None and release is not None and event <= release
