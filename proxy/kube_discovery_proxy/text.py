"""Text from callers and servers, made safe to keep and to show."""

import difflib
import re
from collections.abc import Iterable, Sequence

# Above the 253 characters of an object's name, and any real user agent.
MAX_CHARACTERS = 256


def clip(text: str, limit: int = MAX_CHARACTERS) -> str:
    """Cut a text to at most `limit` characters, all of which UTF-8 can encode."""
    if len(text) > limit:
        text = text[: limit - 3] + "..."
    return text if text.isascii() else text.encode(errors="replace").decode()


def printable(text: str) -> str:
    """Give the text with line breaks and terminal controls spelled out as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """Give the end of an error message: the nearest valid name, or else all of them."""
    names = {name.lower(): name for name in valid}
    if nearest := difflib.get_close_matches(wrong[:64].lower(), names, n=1):
        return f"did you mean {names[nearest[0]]}?"
    return f"use one of {', '.join(names.values())}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def without_passwords(text: str) -> str:
    """Take the user, the password and the query out of any URL in a text. A `ref` stays."""

    def ref_of(query: re.Match[str]) -> str:
        ref = re.search(r"[?&](ref=[\w./+-]*)", query[0])
        return f"?{ref[1]}" if ref else ""

    return re.sub(r"\?[^\s,]+", ref_of, re.sub(r"(?<=://)[^/\s]*@", "", text))


def sentence(text: object) -> str:
    """Make a sentence of a text that was meant to end one."""
    words = str(text)
    return f"{words[:1].upper()}{words[1:]}."


def some(names: Sequence[str], limit: int = 10) -> str:
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
