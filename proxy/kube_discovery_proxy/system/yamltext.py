"""The one place where text meets the YAML library: parsing, writing, and wording its errors.

`yamlfile` builds settings on it, and `manifests.tree` values that know their places.
"""

import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml
from yaml import Node

TOO_DEEP = "nested deeper than {} levels; flatten it"

_Loader = yaml.CSafeLoader
_JSON = re.compile(r"\ufeff?\s*[{\[]")
_SURROGATE_PAIR = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2})\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_PASTED = {
    r"^[ -]*(\w+:)?\u00a0": "a no-break space, which YAML takes for text; type a plain space there",
    r"^```": "a Markdown fence; take out the lines with ```",
    r"^[ \t]*//|[,{\[][ \t]+// ": "a // comment, which JSON does not have; take it out",
}


def parsable(text: str, padding: str = "") -> str:
    """Make JSON into YAML, which it is but for the pair of escapes for a character past U+FFFF.

    YAML's escape is two characters shorter. With two of `padding`, every place stays as it is.
    """

    def joined(pair: re.Match[str]) -> str:
        if not pair[1]:
            return pair[0]
        character = json.loads(f'"{pair[0]}"')
        return f"\\U{ord(character):08x}{padding}"

    return _SURROGATE_PAIR.sub(joined, text) if _JSON.match(text) else text


def events(text: str | bytes) -> Callable[[], Any]:
    """Give a function that gives the parser's next event, or None at the end."""
    next_event: Callable[[], Any] = _Loader(text).get_event
    return next_event


def nodes(data: bytes, source: str = "") -> Iterator[Node]:
    """Parse each document. The marks of its nodes have the name of the source."""
    stream = io.BytesIO(data)
    stream.name = source
    return iter(yaml.compose_all(stream, _Loader))


def value(text: str) -> Any:
    return yaml.load(text, _Loader)


def check_syntax(text: str) -> None:
    """Raise `yaml.YAMLError` at a mistake, and make no Python object for any value.

    PyYAML's binding of libyaml has this, but does not document it.
    """
    _Loader(text).raw_parse()


def dump(document: object) -> str:
    return yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False)


def explain(error: yaml.YAMLError, source: str, depth: int, text: str = "") -> str:
    """Word an error anew, since its own text can quote the line, and with it a token."""
    if isinstance(error, yaml.reader.ReaderError):
        return (
            f"{source}: at byte {error.position}, not text in UTF-8, or in UTF-16 with a "
            "byte-order mark; save it as UTF-8, without control characters"
        )
    mark = getattr(error, "problem_mark", None)
    problem = getattr(error, "problem", None)
    if "nesting depth" in str(problem):  # libyaml reads ahead, and may meet its own limit first
        return f"{source}: {TOO_DEEP.format(depth)}"
    if str(problem).endswith("split it"):
        return f"{source}: {problem}"
    if cause := pasted(text, source):
        return cause
    where = f"{source}:{mark.line + 1}:{mark.column + 1}" if mark else source
    return (
        f"{where}: not valid YAML: {problem}; "
        "indent with spaces, and quote values that start with * or hold a colon"
    )


def pasted(text: str, source: str) -> str:
    """Name what a copy from a web page or an editor has left in a text, if anything."""
    for pattern, cause in _PASTED.items():
        if match := re.search(pattern, text, re.MULTILINE):
            return f"{source}:{text.count(chr(10), 0, match.start()) + 1}: {cause}"
    return ""
