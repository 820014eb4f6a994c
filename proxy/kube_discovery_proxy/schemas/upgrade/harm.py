"""What an upgrade does to a live object.

The object is followed all the way: converted, stored in the next storage version, read back,
applied again by each writer in its version, and made anew from its manifest. It is harmed if a
value that someone set is lost, or if one of those steps is refused.
"""

from collections.abc import Iterator, Mapping

from kube_discovery_proxy.schemas.flaw import LOST
from kube_discovery_proxy.schemas.upgrade import conversion, writing
from kube_discovery_proxy.schemas.upgrade.journey import Journey, Json
from kube_discovery_proxy.schemas.upgrade.passage import Effect, Passage, Weight


def effects(passage: Passage, views: Mapping[str, Json]) -> list[Effect]:
    """Follow one object, given as it reads in each of `passage.versions_to_read`."""
    heaviest: dict[object, Effect] = {}
    for effect in _follow(Journey(passage, views)):
        key = effect.version, effect.flaw.key
        if key not in heaviest or heaviest[key].weight < effect.weight:
            heaviest[key] = effect
    return list(heaviest.values())


def _follow(journey: Journey) -> Iterator[Effect]:
    if not journey.storage:
        return  # the apiserver refuses such a CRD
    for place in journey.passage.unknown:
        yield journey.doubt(f"has a CRD whose {place} is not understood")
    if journey.coming.crd.has_webhook:
        yield from conversion.with_the_next_webhook(journey)
    elif journey.now.crd.has_webhook:
        lost = list(conversion.without_the_webhook(journey))
        if lost:
            yield from lost
            return
    yield from _read_as_stored(journey)
    yield from _stored_anew(journey)
    for version in journey.written:
        yield from writing.applied_again(journey, version)
    for writer in journey.writers:
        if writer.version in journey.coming.crd.served and writer.version in journey.passage.old:
            yield from writing.through_subresource(journey, writer)
            yield from writing.beside_others(journey, writer)
            yield from writing.replacing_others(journey, writer)


def _read_as_stored(journey: Journey) -> Iterator[Effect]:
    """Prune the object by the next schema of the version that it is stored in now."""
    # Nothing tells which of several versions that is.
    most = Weight.HARM if len(journey.passage.stored) == 1 else Weight.DOUBT
    for version in journey.stored:
        view = journey.views.get(version)
        if view and version != journey.storage:
            for flaw in journey.judge(journey.passage.new[version], view).flaws:
                if flaw.keyword == LOST:
                    yield from journey.loss(version, flaw, view, most)


def _stored_anew(journey: Journey) -> Iterator[Effect]:
    """Store the object. That prunes it, but only a writer in that version meets its limits."""
    passage = journey.passage
    storage = journey.storage
    item = journey.shown(storage)
    if not item:
        return
    after = journey.judge(passage.new[storage], item)
    new = journey.new_flaws(after, item, storage, passage.stored)
    must_migrate = journey.stored != passage.stored
    for flaw in after.flaws:
        if flaw.keyword == LOST:
            yield from journey.loss(storage, flaw, item)
        else:
            may_pass = not must_migrate or journey.is_in_no_manifest(flaw, item, storage)
            passes = may_pass and journey.is_let_pass(flaw, item, storage)
            yield from journey.refusal(storage, flaw, is_new=flaw in new, passes=passes)
