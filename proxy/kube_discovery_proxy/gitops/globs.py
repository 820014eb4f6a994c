"""Argo CD's globs on a cluster's address, which follow the rules of Go's gobwas/glob.

`*` is any text, `?` any character, `[ab]`, `[a-z]` and `[!a]` a character of a set, `{a,b}` one of
several globs, and a backslash takes the next character as it is. Letter case matters.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Braces multiply, so a short glob could stand for billions.
MAX_ALTERNATIVES = 1024
_TOKEN = re.compile(r"\*+|\[!?+(?:.-.|(?!.-)(?:\\.|[^]\\])+)\]|\\.?|.", re.DOTALL)


class _Characters(NamedTuple):
    """One character among these, or with `negated` one that is not."""

    listed: frozenset[str]
    negated: bool = False

    def takes(self, character: str) -> bool:
        return (character in self.listed) != self.negated


# A glob with no braces. None stands for a star.
_Plain = tuple[_Characters | None, ...]
_ANY = _Characters(frozenset(), negated=True)


def matches(glob: str, text: str) -> bool:
    """Whether Argo CD would match this text. A glob that is not valid matches nothing."""
    return any(_matches(plain, text) for plain in _parse(glob))


def without(glob: str, text: str) -> list[str]:
    """Make globs that together match all that this one does, except for that very text."""
    return list(
        dict.fromkeys(_spell(rest) for plain in _parse(glob) for rest in _less(plain, text))
    )


def _parse(glob: str) -> list[_Plain]:
    # For each open brace: what came before it, and its alternatives so far.
    stack: list[tuple[list[_Plain], list[_Plain]]] = []
    current: list[_Plain] = [()]
    for token in _TOKEN.findall(glob):
        if token == "{":
            stack.append((current, []))
            current = [()]
        elif token == "," and stack:
            stack[-1][1].extend(current)
            current = [()]
        elif token == "}" and stack:
            current = _joined(*stack.pop(), current)
        elif token == "[":
            return []
        elif token != "\\":
            current = [(*plain, _step(token)) for plain in current]
    while stack:  # Go takes the end of the glob for the closing brace
        current = _joined(*stack.pop(), current)
    return current


def _joined(before: list[_Plain], earlier: list[_Plain], last: list[_Plain]) -> list[_Plain]:
    if len(before) * (len(earlier) + len(last)) > MAX_ALTERNATIVES:
        raise ValueError(f"a glob has more than {MAX_ALTERNATIVES} alternatives; split it")
    return [start + end for start in before for end in (*earlier, *last)]


def _step(token: str) -> _Characters | None:
    if token[0] in "*?":
        return _ANY if token == "?" else None
    if token[0] != "[":
        return _Characters(frozenset(token[-1]))
    body = token[1:-1].removeprefix("!")
    if body[1:2] == "-":  # an address is ASCII
        body = "".join(map(chr, range(ord(body[0]), min(ord(body[2]), 127) + 1)))
    else:
        body = re.sub(r"\\(.)", r"\1", body)
    return _Characters(frozenset(body), negated=token[1] == "!")


def _matches(plain: _Plain, text: str) -> bool:
    ends = {0}
    for step in plain:
        if step is None:
            ends = set(range(min(ends, default=len(text) + 1), len(text) + 1))
        else:
            ends = {at + 1 for at in ends if at < len(text) and step.takes(text[at])}
    return len(text) in ends


def _less(plain: _Plain, text: str) -> Iterator[_Plain]:
    """Make globs for every other text: one that differs somewhere, is shorter, or is longer."""
    if not _matches(plain, text):
        yield plain
        return
    rests = {plain}
    for at in range(len(text) + 1):
        start = tuple(_Characters(frozenset(character)) for character in text[:at])
        if at < len(text) and any(not any(rest) for rest in rests):
            yield start
        moves = sorted({move for rest in rests for move in _moves(rest)}, key=repr)
        here = frozenset(text[at : at + 1])
        for step, rest in moves:
            other = step._replace(listed=step.listed | here if step.negated else step.listed - here)
            if other.listed or other.negated:
                yield (*start, other, *rest)
        rests = {rest for step, rest in moves if here and step.takes(text[at])}


def _moves(plain: _Plain) -> Iterator[tuple[_Characters, _Plain]]:
    """Give each character with which a glob can begin, and what is then left of the glob."""
    for number, step in enumerate(plain):
        if step:
            yield step, plain[number + 1 :]
            return
        yield _ANY, plain[number:]


def _spell(plain: _Plain) -> str:
    def escaped(character: str) -> str:
        return re.sub(r"([][*?{},!\\])", r"\\\1", character)

    def spelled(step: _Characters | None) -> str:
        if step is None or step == _ANY:
            return "?" if step else "*"
        # A dash in second place would make a range.
        listed = "".join(map(escaped, sorted(step.listed - {"-"})))
        if "-" in step.listed:
            listed += "\\-" if listed else "-"
        if step.negated:
            return f"[!{listed}]"
        return f"[{listed}]" if len(step.listed) > 1 else listed

    return "".join(map(spelled, plain))
