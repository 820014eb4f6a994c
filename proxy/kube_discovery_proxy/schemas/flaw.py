"""One thing that a schema has against a value."""

from typing import NamedTuple

from kube_discovery_proxy.manifests.edits import Cursor, Path
from kube_discovery_proxy.text import clip

# Besides the keywords of a schema, a flaw can have these.
LOST = "lost"
RULE = "rule"
# A rule whose evaluation fails, as on a field that is absent.
ERROR = "error"
# A rule that compares an object with its earlier self.
TRANSITION = "transition"
# An embedded object lacks its apiVersion or its kind.
RESOURCE = "resource"
# Whether the value passes cannot be told.
UNSURE = "unsure"


class Flaw(NamedTuple):
    """A value that a schema refuses, would prune, or cannot judge. It quotes no value."""

    path: Path
    keyword: str
    words: str
    # What tells it from another flaw with the same path and keyword, such as a rule's text.
    mark: str = ""

    @property
    def key(self) -> tuple[Path, str, str]:
        """What two judgements of the same flaw have in common."""
        return self.path, self.keyword, self.mark

    @property
    def stops_any_write(self) -> bool:
        """Whether it is refused even in a field that a write leaves as it is.

        From 1.30, the apiserver lets the others pass there. A wrong type passes an update too, but
        fails a server-side apply, and a controller's decoding.
        """
        return self.keyword in ("type", ERROR, TRANSITION, RESOURCE)

    def __str__(self) -> str:
        return clip(f"{str(Cursor(None, self.path)) or 'it'} {self.words}")
