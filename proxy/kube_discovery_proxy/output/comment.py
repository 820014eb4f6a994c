"""The answer of `--base` as a comment on a pull request."""

from kube_discovery_proxy.coverage import Outcome
from kube_discovery_proxy.findings.finding import Finding
from kube_discovery_proxy.output import findings_table, fleet_table, verdict
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.markdown import Markdown, escaped
from kube_discovery_proxy.output.remedies import joined
from kube_discovery_proxy.text import clip

# GitHub takes 65,536 characters. The rest is room for a marker, and for what closes the comment.
MAX_BYTES = 60_000
# Of each list above the fold.
MAX_SHOWN = 5

_CUT = "\nThis is cut short to fit a comment. Run the same command with `-o json` for all of it."


def of(answer: Answer) -> str:
    if answer.result.outcome is Outcome.CLEAR:
        return escaped(verdict.first_line(answer))
    summary: list[str] = []
    _summary(Markdown(write=summary.append), answer)
    details: list[str] = []
    findings_table.show(Markdown(write=details.append), answer)
    # The details begin with the verdict again.
    lines = [*_fitted(summary, MAX_BYTES // 3), "\n<details><summary>All details</summary>"]
    room = MAX_BYTES - sum(len(line.encode()) + 1 for line in lines)
    return "\n".join([*lines, *_fitted(details[1:], room), "\n</details>"])


def _summary(screen: Markdown, answer: Answer) -> None:
    result = answer.result
    screen.heading(verdict.first_line(answer))
    if answer.is_fleet:
        fleet_table.show(screen, answer)
    due = [f for f in result.blockers if answer.is_fleet or not result.is_waiting(f)]
    places = [place for finding in result.blockers for place in finding.places]
    _listed(screen, "Who is hit", findings_table.lines_of(answer, places))
    _listed(screen, "What to do", list(map(_what_to_do, due)))
    for command in answer.commands(joined(r for finding in due for r in finding.remedies))[
        :MAX_SHOWN
    ]:
        screen.command(command)
    _listed(screen, "What was not judged", [gap.sentence for gap in result.gaps])


def _what_to_do(finding: Finding) -> str:
    return f"{finding.action}. {finding.advice}".strip()


def _listed(screen: Markdown, heading: str, items: list[str]) -> None:
    if items:
        screen.heading(heading)
    for item in items[:MAX_SHOWN]:
        screen.item(clip(item, 600))
    if len(items) > MAX_SHOWN:
        screen.item(f"And {len(items) - MAX_SHOWN} more, in the details.")


def _fitted(lines: list[str], room: int) -> list[str]:
    """Keep whole lines, so that no code span is left open."""
    for number, line in enumerate(lines):
        room -= len(line.encode()) + 1
        if room < 0:
            return [*lines[:number], _CUT]
    return lines
