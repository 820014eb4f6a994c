"""One live object on its way to the next CRD: its forms, and what a flaw in one of them weighs."""

from collections.abc import Iterator, Mapping
from functools import cached_property, reduce
from typing import Any

from kube_discovery_proxy.apis.keywords import LIST_TYPE
from kube_discovery_proxy.manifests.edits import Path
from kube_discovery_proxy.schemas import authors
from kube_discovery_proxy.schemas.authors import ABSENT, Authors, Source
from kube_discovery_proxy.schemas.flaw import UNSURE, Flaw
from kube_discovery_proxy.schemas.upgrade.passage import Effect, Passage, Weight
from kube_discovery_proxy.schemas.validation import Judged, Schema

Json = dict[str, Any]


class Journey:
    """`views` has the object as it reads now in each of `Passage.versions_to_read`."""

    def __init__(self, passage: Passage, views: Mapping[str, Json]) -> None:
        self.passage = passage
        self.views = views
        self.now = passage.now
        self.coming = passage.coming
        self.storage = passage.coming.crd.storage
        self.writers = authors.writers(next(iter(views.values())))
        written = [writer.version for writer in self.writers if writer.version in passage.old]
        # With no record of its writers, it may be written in any version.
        self.written = list(dict.fromkeys(written or passage.now.crd.served))
        # The versions that it may be stored in now, and that stay.
        self.stored = [version for version in passage.stored if version in passage.new]
        self._authors: dict[int, Authors] = {}
        self._judged: dict[tuple[int, int], tuple[Json, Judged]] = {}

    def shown(self, version: str) -> Json | None:
        """Give the object as it will be converted to a version, if that can be known."""
        if version not in self.passage.new:
            return None
        return self.views.get(version) if self.coming.crd.has_webhook else self._raw

    def read_back(self, item: Json, version: str) -> Json:
        """Give a form of the object as its storage will have pruned and defaulted it."""
        if not self.coming.crd.has_webhook:
            present = next(iter(self.stored), self.storage)
            for stored in dict.fromkeys([present, self.storage]):
                if stored != version:
                    item = self.judge(self.passage.new[stored], item).value
        return item

    def judge(self, schema: Schema, item: Json) -> Judged:
        """Judge a form of the object only once. The form is kept, so that its id stays its own."""
        key = id(schema), id(item)
        if key not in self._judged:
            self._judged[key] = item, schema.judge(item)
        return self._judged[key][1]

    def new_flaws(self, after: Judged, item: Json, version: str, sources: list[str]) -> set[Flaw]:
        """Pick the flaws that the object does not have already in the versions that it comes from.

        With a webhook, only the flaws of one and the same version can be compared.
        """
        if self.now.crd.has_webhook:
            sources = [version] if version in sources else []
        old = (self.judge(self.passage.old[source], item) for source in sources)
        return set(after.beyond(*old)) if after.flaws else set()

    def authors_of(self, item: Json) -> Authors:
        if id(item) not in self._authors:
            written = (self.views.get(v) for v in self.written if self.now.crd.has_webhook)
            elsewhere = [view for view in written if view and view is not item]
            self._authors[id(item)] = Authors(item, self.passage.old.values(), elsewhere)
        return self._authors[id(item)]

    def is_in_no_manifest(self, flaw: Flaw, item: Json, version: str) -> bool:
        if flaw.path[:1] == ("status",) and "status" in self.coming.settings.subresources[version]:
            return True
        is_there = authors.at(item, flaw.path) is not ABSENT
        return is_there and self.authors_of(item).source(flaw.path) is not Source.SET

    def is_let_pass(self, flaw: Flaw, sent: Json, version: str) -> bool:
        """Tell whether the apiserver takes a write that sends a flawed value back as it was read.

        It does if it finds the value around the flaw unchanged. It cannot pair the items of a list
        that has no keys, and it takes a field that has no schema for a change.
        """
        holder = flaw.path[:-1] if flaw.keyword == "required" else flaw.path
        node = self.passage.new[version].root
        for end, step in enumerate(holder):
            if isinstance(step, int) and node.raw.get(LIST_TYPE) != "map":
                holder = holder[:end]
                break
            node = node.child(step) or node
        value = authors.at(self.judge(self.passage.new[version], sent).value, holder)
        is_unchanged = bool(holder) and value == authors.at(sent, holder) and node.covers(value)
        return self.passage.ratchets and is_unchanged and not flaw.stops_any_write

    def refusal(self, version: str, flaw: Flaw, *, is_new: bool, passes: bool) -> Iterator[Effect]:
        if flaw.keyword != UNSURE:
            weight = Weight.PASSES if passes else Weight.HARM
            yield Effect(version, flaw, weight if is_new else Weight.OLD)
        elif is_new:
            yield Effect(version, flaw, Weight.DOUBT)

    def loss(
        self, version: str, flaw: Flaw, item: Json, most: Weight = Weight.HARM
    ) -> Iterator[Effect]:
        """Weigh a field that is lost. A default that no manifest sets is no loss."""
        source = self.authors_of(item).source(flaw.path)
        if source is Source.SET:
            yield Effect(version, flaw, most)
        elif source is Source.EITHER:
            words = f"{flaw.words}, and its manifest may set that default"
            yield Effect(version, flaw._replace(words=words), Weight.DOUBT)

    def doubt(self, words: str, path: Path = ()) -> Effect:
        return Effect(self.storage, Flaw(path, UNSURE, words, words), Weight.DOUBT)

    @cached_property
    def _raw(self) -> Json:
        """The object as it is stored, where no webhook will convert it."""
        if self.now.crd.has_webhook:
            return self.views.get(self.storage) or next(iter(self.views.values()))
        merged: Json = reduce(_merged, self.views.values())
        return merged


def _merged(one: Any, other: Any) -> Any:
    """Join two readings of one stored value, each of which may hide some fields."""
    if isinstance(one, dict) and isinstance(other, dict):
        return other | {key: _merged(item, other.get(key)) for key, item in one.items()}
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return list(map(_merged, one, other))
    return one
