"""What `fix` has changed and refused."""

from collections import defaultdict
from typing import Any

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.coverage import Coverage
from kube_discovery_proxy.fix.files import Fixes
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.screen import Screen
from kube_discovery_proxy.text import count


def document(fixes: Fixes, answer: Answer) -> dict[str, Any]:
    changes = [
        {
            "file": file,
            "line": change.line,
            "object": change.title,
            "is_reference": change.is_reference,
            "api": str(change.old),
            "replacement": str(change.new or ""),
            "refused": change.reason,
        }
        for file, change in fixes.changes
    ]
    return answer.document() | {"changes": changes}


def show(fixes: Fixes, coverage: Coverage, *, is_done: bool) -> None:
    screen = Screen(stderr=True)
    fixed = [(file, change) for file, change in fixes.changes if change.new]
    refused = [(file, change) for file, change in fixes.changes if not change.new]
    objects = sum(not change.is_reference for _, change in fixed)
    what = count(objects, "object")
    what += f" and {count(len(fixed) - objects, 'reference')}" if len(fixed) > objects else ""
    files = count(len({file for file, _ in fixed}), "file")
    style = "red" if refused else "yellow" if coverage.gaps else "green"
    screen.heading(
        f"{'Fixed' if is_done else 'Can fix'} {what} in {files}, and refused {len(refused)}.", style
    )
    if fixed and not is_done:
        screen.line("Nothing was changed. Give --write, or pass the diff to `git apply`.")
    if coverage.ignored:
        screen.line(coverage.ignored)
    reasons = defaultdict[str, list[str]](list)
    for file, change in refused:
        reasons[change.reason].append(f"{file}:{change.line} {change.title} ({change.old})")
    for reason, places in sorted(reasons.items(), key=lambda pair: -len(pair[1])):
        screen.heading(f"Refused {len(places)}: {reason}.", "red")
        screen.items(places)
    if any(change.old not in lifecycle.BY_KIND for _, change in fixed):
        screen.line(
            "Read the vendor's release notes: its controller may refuse what its CRDs allow."
        )
    screen.gaps(coverage)
