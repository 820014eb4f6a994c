"""Why something was not rendered, in our own words. A program's words can quote a value."""

import re

from kube_discovery_proxy.system.programs import ProgramError

_FETCHING = {
    r"\b40[13]\b|unauthorized|forbidden|denied|authentication|could not read (username|password)"
    r"|basic credential": (
        "it wants a login; give git its credentials, or run `helm repo add` with --username or "
        "`helm registry login`"
    ),
    r"x509|certificate|\btls\b": "its certificate is not trusted; add its CA to this machine's",
    r"refused|no such host|resolve host|dial tcp|time(d )?out|unreachable|failed to connect"
    r"|couldn't connect|not known|name resolution|reset by|\bEOF\b|\b5\d\d\b|\b429\b": (
        "it cannot be reached; check its address, and try again once it answers"
    ),
    r"index\.yaml|not a valid chart repo|not appear to be a git|repository .* not found": (
        "there is no repository at that address; check it"
    ),
    r"no chart version|not found|\b404\b|find remote ref|matching|constraint|not our ref"
    r"|valid object|not a tree|any tags": (
        "it has nothing of that name and version; pin a version that it has"
    ),
}
_RENDERING = {
    r"requires kubeVersion": "its kubeVersion rules out this release of Kubernetes",
    r"execution error at": "the chart refuses its values",
    r"no template .* associated|template .* not defined": "a template that it calls is missing",
    r"nil pointer|can't evaluate": "a value that it reads is missing",
    r"failed to parse|values\.yaml|parsing --set": "its values are not valid",
    r"YAML parse error|MalformedYAML|converting YAML": "it makes no valid YAML",
    r"parse error": "a template is not valid",
    r"no matches for|find unique target|no resource matches": "a patch has no object",
    r"already registered id": "it has one object twice",
    r"operation does not apply": "a patch names a field that is not there",
}
_TEMPLATE = re.compile(r"(?<![\w./-])[\w.-]+/((?:charts/[\w.-]+/)*templates/[\w./-]*\w(?::\d+)?)")


class RenderError(Exception):
    """Something cannot be rendered. The message ends a sentence, and quotes no value."""

    def __init__(self, message: str, text: str | None = None) -> None:
        super().__init__(message)
        # All that it is made of, if that is known. It tells whether the failure can matter.
        self.text = text


class NotFetchedError(RenderError):
    """It is somewhere else, and nothing is to be fetched."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is not fetched")
        self.what = what


def of_fetching(what: str, said: str, otherwise: str) -> RenderError:
    # An address can hold any word or number.
    words = re.sub(r"\S+://[^\s\"']*?(/index\.yaml|(?=[\s\"']|$))", r"\1", said)
    cause = _cause(_FETCHING, re.sub(r":\d+", "", words)) or otherwise
    return RenderError(f"{what} was not fetched: {cause}")


def of_rendering(error: ProgramError, text: str) -> RenderError:
    template = _TEMPLATE.search(error.said)
    where = f" at {template[1]}" if template else ""
    cause = _cause(_RENDERING, error.said) or (error.said and "run it yourself to see its words")
    return RenderError(f"{error}{where}: {cause}" if cause else f"{error}{where}", text)


def _cause(causes: dict[str, str], said: str) -> str:
    matching = (cause for words, cause in causes.items() if re.search(words, said, re.IGNORECASE))
    return next(matching, "")
