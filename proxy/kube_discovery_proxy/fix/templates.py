"""Helm templates. An edit is kept only if the chart then renders just the converted objects."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from kube_discovery_proxy.convert import converting
from kube_discovery_proxy.convert.converting import Change, Goal
from kube_discovery_proxy.fix.writing import Rewrite
from kube_discovery_proxy.inventory.files import ChartRender
from kube_discovery_proxy.manifests import splice
from kube_discovery_proxy.manifests.draft import applied
from kube_discovery_proxy.manifests.edits import RefusedError
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.rendering.documents import Document
from kube_discovery_proxy.rendering.failures import RenderError

# A string in an action may hold braces.
_STRING = r'"(?:[^"\\\n]|\\.)*+"|`[^`]*+`'
_ACTION = rf"\{{\{{(?:-?\s*/\*.*?\*/\s*-?\}}\}}|(?:{_STRING}|[^}}]|\}}(?!\}}))*+\}}\}})"
_ALONE = re.compile(rf"^(?:[ \t]*+{_ACTION})++[ \t\r]*$", re.MULTILINE | re.DOTALL)
_INLINE = re.compile(_ACTION, re.DOTALL)
_PRINTS = re.compile(r"\{\{-?\s*(?!(?:if|else|end|range|with|define)\b|/\*|\$\w+\s*:?=)[^\s-]")
_LABELS_OF_A_HELPER = re.compile(r"selector:\s*matchLabels:\s*\{\{-?\s*(?:include|template)\b")
# Where values may bring in whole fields, which then stay in their old shape.
_RESHAPED = ("Ingress", "HorizontalPodAutoscaler", "CustomResourceDefinition", "EndpointSlice")


def fix_all(
    render: ChartRender, names: list[str], goal: Goal
) -> Iterator[tuple[str, list[Change], Rewrite | None]]:
    """Decide what becomes of each of these templates, and of its objects."""
    drafts: dict[str, tuple[list[Change], bytes, list[Any]]] = {}
    sources: dict[str, bytes] = {}
    for name in names:
        before = _joined(render.documents[name])
        changes = converting.of_text(before, goal)
        try:
            if not Path(name).is_file():
                raise RefusedError("it is in a packed chart, or an alias; repair it at its source")
            if refused := next((change for change in changes if not change.new), None):
                raise RefusedError(refused.reason)
            edits = converting.by_document(changes)
            meant = [applied(root.value, edits.get(n, [])) for n, root in enumerate(before.roots)]
            sources[name] = Path(name).read_bytes()
            drafts[name] = (
                changes,
                _edited(Text.of(sources[name]), before, replace(goal, holds={}, objection=None)),
                meant,
            )
        except RefusedError as error:
            yield name, [change.refused(error) for change in changes], None
    proven = (
        _proven(render, {name: (text, meant) for name, (_, text, meant) in drafts.items()})
        if drafts
        else set()
    )
    for name, (changes, content, _) in drafts.items():
        why = "the edited template does not render just the converted object; rewrite it by hand"
        changes = [converting.unless_deleted(change, goal, "Helm") for change in changes]
        why = next((c.reason for c in changes if not c.new), "") if name in proven else why
        if why:
            yield name, [change.refused(why) for change in changes], None
        else:
            yield name, changes, Rewrite(sources[name], content)


def _edited(template: Text, rendered: Text, goal: Goal) -> bytes:
    """Edit a template. With its actions masked, it is YAML of the same layout."""
    source = template.text
    layout = _ALONE.sub(lambda match: re.sub(r"[^\r\n]", " ", match[0]), source)
    layout = _INLINE.sub(lambda match: "x" * len(match[0]), layout)
    if not re.search(r"servicePort: *[\"'a-zA-Z]", rendered.text):
        layout = re.sub(r"(?<=servicePort: )x{4,99}", lambda match: "1" * len(match[0]), layout)
    masked = Text(layout)
    try:
        changes = [_with_selector(source, masked, c) for c in converting.of_text(masked, goal)]
    except yaml.YAMLError:
        raise RefusedError("its actions shape its YAML; rewrite it by hand") from None
    if not changes:
        raise RefusedError("it computes its apiVersion or its kind; rewrite it by hand")
    for change in changes:
        if not change.new:
            raise RefusedError(change.reason)
        if change.old.kind in _RESHAPED and len(change.edits) > 1:
            _check_values(source, masked, change)
        _check_branches(masked, change)
    return template.encoded(
        splice.rewrite(source, masked.roots, converting.by_document(changes), layout)[0]
    )


def _span_of_spec(masked: Text, change: Change) -> tuple[int, int]:
    """Find the text from an object's spec to the next document, masked actions included."""
    spec = masked.node(change.document, ("spec",))
    following = masked.roots[change.document + 1 : change.document + 2]
    start = masked.text.rfind("spec:", 0, spec.start)
    return start, following[0].start if following else len(masked.text)


def _with_selector(source: str, masked: Text, change: Change) -> Change:
    """Keep a budget's selector that a helper fills. Only the mask makes it look empty."""
    is_dropped = change.old.kind == "PodDisruptionBudget" and len(change.edits) > 1
    if is_dropped and _LABELS_OF_A_HELPER.search(source, *_span_of_spec(masked, change)):
        return change._replace(edits=change.edits[:1])
    return change


def _check_values(source: str, masked: Text, change: Change) -> None:
    """Refuse a spec into which other values than those rendered could print old fields."""
    for line in _ALONE.finditer(source, *_span_of_spec(masked, change)):
        keys = re.findall(r"(\w+):\s*$", masked.text[: line.start()][-200:])
        if _PRINTS.search(line[0]) and keys not in (["tls"], ["hosts"]):
            raise RefusedError(
                "values can add fields to its spec in the old shape; rewrite it by hand"
            )


def _check_branches(masked: Text, change: Change) -> None:
    """Refuse a field that is in two branches, since a render shows only one of them."""
    paths = {edit.path[:n] for edit in change.edits for n in range(len(edit.path))}
    mappings = (masked.node(change.document, path) for path in paths)
    keys = (
        [key.value for key, _ in node.entries()] for node in mappings if type(node.value) is dict
    )
    if any(len(key) != len(set(key)) for key in keys):
        raise RefusedError("it has a field twice, in two branches; rewrite it by hand")


def _proven(render: ChartRender, drafts: dict[str, tuple[bytes, list[Any]]]) -> set[str]:
    rendering = render.rendering
    edited = {Path(name): content for name, (content, _) in drafts.items()}
    try:
        output = rendering.job.with_edits(edited, rendering.offer)
    except RenderError:
        alone = drafts.items() if len(drafts) > 1 else ()
        return {name for name, draft in alone if _proven(render, {name: draft})}
    proven = set()
    for name, (_, meant) in drafts.items():
        file = render.documents[name][0].file
        after = _joined([document for document in output.documents if document.file == file])
        if [root.value for root in after.roots if root.value] == [
            value for value in meant if value
        ]:
            proven.add(name)
    return proven


def _joined(documents: list[Document]) -> Text:
    return Text("\n---\n".join(document.text for document in documents))
