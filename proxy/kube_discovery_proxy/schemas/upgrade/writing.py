"""What happens when an object's writers apply it again, or make it anew."""

from collections.abc import Iterator
from itertools import chain

from kube_discovery_proxy.schemas import authors
from kube_discovery_proxy.schemas.authors import ABSENT, Writer
from kube_discovery_proxy.schemas.flaw import LOST, Flaw
from kube_discovery_proxy.schemas.upgrade.journey import Journey, Json
from kube_discovery_proxy.schemas.upgrade.passage import Effect, Weight

_IF_SET = ", if its manifest sets that default"
_IF_LEFT_OUT = ", if its manifest leaves out what has been a default"


def applied_again(journey: Journey, written: str) -> Iterator[Effect]:
    version = journey.passage.successor(written)
    item = journey.shown(version)
    if not item:
        return
    sent = journey.read_back(item, version)
    after = journey.judge(journey.passage.new[version], sent)
    new = journey.new_flaws(after, item, version, [written])
    for flaw in after.flaws:
        if flaw.keyword != LOST:
            is_unsent = journey.is_in_no_manifest(flaw, item, version)
            passes = is_unsent and journey.is_let_pass(flaw, sent, version)
            yield from journey.refusal(version, flaw, is_new=flaw in new, passes=passes)
        elif flaw in new:
            yield from journey.loss(version, flaw, item)
    yield from _scaled(journey, version, after.value)
    # `fix` writes out the old defaults of a manifest that must move to another version.
    if version == written and _has_a_manifest(journey, version):
        yield from _made_anew(journey, version, item)


def through_subresource(journey: Journey, writer: Writer) -> Iterator[Effect]:
    before = journey.now.settings.subresources.get(writer.version, {})
    after = journey.coming.settings.subresources[writer.version]
    if writer.subresource in before.keys() - after.keys():
        words = f"is written through the subresource {writer.subresource}, which goes"
        yield Effect(writer.version, Flaw((), "subresource", words), Weight.HARM)
    elif writer.subresource == "status" and writer.applies:
        yield from _status_applied_again(journey, writer.version)


def _status_applied_again(journey: Journey, version: str) -> Iterator[Effect]:
    """Doubt a status that passes only with a default which it may no longer get."""
    item = journey.shown(version)
    if not item:
        return
    schema = journey.passage.new[version]
    live = journey.judge(schema, item)
    for form in chain.from_iterable(journey.authors_of(item).manifests(item)):
        before = journey.judge(journey.passage.old[version], form)
        for flaw in journey.judge(schema, form).beyond(before):
            if flaw.path and flaw.path[0] == "status" and flaw not in live.flaws:
                yield Effect(version, flaw._replace(words=flaw.words + _IF_LEFT_OUT), Weight.DOUBT)


def beside_others(journey: Journey, writer: Writer) -> Iterator[Effect]:
    """Show the object unpruned to each other writer's version, as a server-side apply does."""
    old = journey.passage.old
    new = journey.passage.new
    own = writer.version
    others = {other.version for other in journey.writers} & new.keys() & old.keys() - {own}
    item = journey.shown(own)
    if not (writer.applies and others and item):
        return
    if journey.coming.crd.has_webhook:
        yield from _new_defaults_to_convert(journey, own, item, others)
        return
    before = journey.judge(old[own], item).value
    after = journey.judge(new[own], journey.read_back(item, own)).value
    if own != journey.storage:  # a default stays only if both of these versions have its field
        after = journey.judge(new[journey.storage], after).value
        hidden = {
            flaw.path for flaw in journey.judge(new[own], after).flaws if flaw.keyword == LOST
        }
        after = authors.without(after, hidden)
    for version in sorted(others):
        known = [] if journey.now.crd.has_webhook else [journey.judge(old[version], before)]
        for flaw in journey.judge(new[version], after).beyond(*known):
            if flaw.keyword in (LOST, "type"):
                words = f"{flaw.words}, so a server-side apply in {own} fails"
                yield Effect(version, flaw._replace(words=words), Weight.HARM)


def _new_defaults_to_convert(
    journey: Journey, own: str, item: Json, others: set[str]
) -> Iterator[Effect]:
    """Doubt each default that comes to be stored, and that a webhook may pass on unconverted."""
    passage = journey.passage
    was_stored = own == journey.now.crd.storage
    known = journey.judge(passage.old[own], item).defaults if was_stored else {}
    added = journey.judge(passage.new[own], item).defaults.keys() - known.keys()
    for path in sorted(added, key=str):
        is_stored = passage.new[journey.storage].root.at(path) is not None
        for version in sorted(others):
            if is_stored and passage.new[version].root.at(path) is None:
                words = f"is a new default that {version} lacks, so a server-side apply may fail"
                yield journey.doubt(words, path)


def replacing_others(journey: Journey, writer: Writer) -> Iterator[Effect]:
    """Find a value that comes to be atomic, so that one apply takes out the others' parts of it."""
    item = journey.shown(writer.version)
    if not (writer.applies and item) or len(journey.writers) < 2:
        return
    for path in sorted(journey.authors_of(item).shared(writer), key=str):
        value = authors.at(item, path)
        before = journey.passage.old[writer.version].root.at(path)
        after = journey.passage.new[writer.version].root.at(path)
        if after and after.is_atomic(value) and not (before and before.is_atomic(value)):
            words = "becomes atomic, so an apply takes out what other writers have set in it"
            yield Effect(writer.version, Flaw(path, LOST, words), Weight.HARM)


def _has_a_manifest(journey: Journey, version: str) -> bool:
    """Tell whether someone writes more than metadata and status in a version."""
    own = (w for w in journey.writers if w.version == version and not w.subresource)
    return not journey.writers or any(writer.fields.keys() - {"f:metadata"} for writer in own)


def _made_anew(journey: Journey, version: str, item: Json) -> Iterator[Effect]:
    had_status = "status" in journey.now.settings.subresources[version]
    has_status = "status" in journey.coming.settings.subresources[version]
    if has_status and not had_status and "status" in item:
        flaw = Flaw(("status",), LOST, "becomes a subresource, which a manifest cannot set")
        yield from journey.loss(version, flaw, item)
    sent = {key: value for key, value in item.items() if key != "status" or not had_status}
    manifests = list(journey.authors_of(item).manifests(sent))
    if not manifests and len(sent) < len(item):
        manifests = [[sent]]
    for forms in manifests:
        verdicts = [_refusals(journey, version, form) for form in forms]
        for flaw in (flaw for flaws in verdicts for flaw in flaws):
            if all(verdicts):
                yield from journey.refusal(version, flaw, is_new=True, passes=False)
            else:
                words = flaw.words + (_IF_SET if verdicts[0] else _IF_LEFT_OUT)
                yield Effect(version, flaw._replace(words=words), Weight.DOUBT)


def _refusals(journey: Journey, version: str, manifest: Json) -> list[Flaw]:
    after = journey.judge(journey.passage.new[version], manifest)
    new = journey.new_flaws(after, manifest, version, [version])
    has_status = "status" in journey.coming.settings.subresources[version]
    return [
        flaw
        for flaw in after.flaws
        if flaw in new
        and flaw.keyword != LOST
        and not (has_status and flaw.path[:1] == ("status",))
    ]


def _scaled(journey: Journey, version: str, item: Json) -> Iterator[Effect]:
    """Judge the fields that the scale subresource comes to name, which every write checks."""
    before = journey.now.settings.subresources.get(version, {}).get("scale", {})
    for key, spelled in journey.coming.settings.subresources[version].get("scale", {}).items():
        path = tuple(str(spelled).split(".")[1:])
        value = authors.at(item, path)
        is_count = type(value) is int and 0 <= value < 1 << 31
        fits = isinstance(value, str) if key == "labelSelectorPath" else is_count
        if value is not ABSENT and not fits and before.get(key) != spelled:
            yield Effect(version, Flaw(path, "scale", f"cannot be the {key}"), Weight.HARM)
