"""The formats of strings that the apiserver checks. It lets any other pass."""

import ipaddress
from collections.abc import Callable
from datetime import date
from functools import partial

from kube_discovery_proxy.schemas.patterns import compiled, matches

# 1.34 lets any value pass these, and a later release may not.
NOT_ALWAYS_CHECKED = ("int32", "k8s-short-name", "k8s-long-name")

_HEX = "[0-9a-fA-F]"
_BYTE = r"\s*(0|[1-9]\d?|1\d\d?|2[0-4]\d|25[0-5])\s*"
_ALNUM = r"[a-zA-Z0-9\p{S}\p{L}]"
_LABEL = rf"{_ALNUM}([-a-zA-Z0-9\p{{S}}\p{{L}}]{{0,61}}{_ALNUM})?"
_NAME = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_ATOM = r'[^\x00-\x20\x7f()<>\[\]:;@\\,".]+'
_QUOTED = r'"([^"\\]|\\.)+"'
_ADDRESS = rf"({_ATOM}(\.{_ATOM})*|{_QUOTED})@({_ATOM}(\.{_ATOM})*|\[[0-9a-fA-F.:]+\])"
_CARDS = (
    r"4\d{12}(\d{3})?|5[1-5]\d{14}|6(011|5\d\d)\d{12}|3[47]\d{13}|3(0[0-5]|[68]\d)\d{11}"
    r"|(2131|1800|35\d{3})\d{11}"
)

_GO_PART = r"(\d+\.?\d*|\.\d+)(ns|us|µs|μs|ms|s|m|h)"
# The seconds in each unit. The last of its names may also be the start of a longer word.
_UNITS = {
    ("ns", "nano"): 1e-9,
    ("us", "µs", "μs", "micro"): 1e-6,
    ("ms", "milli"): 1e-3,
    ("s", "sec"): 1.0,
    ("m", "min"): 60.0,
    ("h", "hr", "hour"): 3600.0,
    ("d", "day"): 86400.0,
    ("w", "wk", "week"): 604800.0,
}


def _is_all(pattern: str, text: str) -> bool:
    return matches(f"^(?:{pattern})$", text)


def seconds(text: str) -> float | None:
    """Read a duration in Go's form, or else from whatever numbers with units the text has."""
    is_gos = _is_all(f"[-+]?(0|({_GO_PART})+)", text)
    parts = compiled(_GO_PART if is_gos else r"(\d+)\s*([A-Za-zµ]+)").findall(text)
    known = [
        float(number) * size
        for number, unit in parts
        for names, size in _UNITS.items()
        if unit.lower() in names or unit.lower().startswith(names[-1])
    ]
    if is_gos:
        return -sum(known) if text.startswith("-") else sum(known)
    return sum(known) if known else None


def _parses(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


def _is_date(text: str) -> bool:
    return _is_all(r"\d{4}-\d\d-\d\d", text) and _parses(date.fromisoformat, text)


def _is_date_time(text: str) -> bool:
    day, _, time = text.lower().partition("t")
    clock = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(.\d+)?(z|[-+]\d\d:\d\d)"
    return _is_date(day) and _is_all(clock, time)


def is_ip(text: str) -> bool:
    return "%" not in text and _parses(ipaddress.ip_address, text)


def _is_lax_ip(text: str) -> bool:
    """Tell an address whose numbers may start with zeros."""
    return is_ip(compiled(r"(^|[.:])0+([0-9a-fA-F])").sub(r"\1\2", text))


def _is_cidr(text: str) -> bool:
    address, _, bits = text.partition("/")
    most = 128 if ":" in address else 32
    return _is_lax_ip(address) and _is_all(r"\d{1,9}", bits) and int(bits) <= most


def is_uri(text: str) -> bool:
    """Tell an absolute URI or path, as a request line could have it."""
    host = r"(\[[^\]/?]*\]|[-\w.~!$&'()*+,;=:<>\x22\[\]\x{80}-\x{10ffff}]|%[89a-fA-F][0-9a-fA-F])*"
    authority = compiled(r"^[a-zA-Z][-+.a-zA-Z0-9]*://([^/?]*@)?([^/?]*)").match(text)
    if authority and not (
        _is_all(host, authority[2]) and matches(r"(^[^:]*|\]|:\d*)$", authority[2])
    ):
        return False
    is_opaque = matches(r"^[a-zA-Z][-+.a-zA-Z0-9]*:[^/]", text)
    return (
        matches(r"^(\*$|/|[a-zA-Z][-+.a-zA-Z0-9]*:)", text)
        and not matches(r"[\x00-\x1f\x7f]", text)
        and (is_opaque or _is_all(f"([^%]|%{_HEX}{{2}})*", text.partition("?")[0]))
    )


def _is_hostname(text: str) -> bool:
    pattern = rf"{_ALNUM}-?{_ALNUM}{{0,62}}|({_LABEL}\.)+[a-zA-Z\p{{L}}]{{2,63}}"
    data = text.encode(errors="replace")
    return len(data) <= 255 and max(map(len, data.split(b"."))) <= 63 and _is_all(pattern, text)


def _is_mac(text: str) -> bool:
    forms = [(":", 2), ("-", 2), (r"\.", 4)]
    digits = sum(character.isalnum() for character in text)
    return digits in (12, 16, 40) and any(
        _is_all(f"{_HEX}{{{size}}}({mark}{_HEX}{{{size}}})+", text) for mark, size in forms
    )


def _uuid(version: str = _HEX, variant: str = _HEX) -> Callable[[str], bool]:
    tail = f"{version}{_HEX}{{3}}-?{variant}{_HEX}{{3}}-?{_HEX}{{12}}"
    return partial(_is_all, f"{_HEX}{{8}}-?{_HEX}{{4}}-?{tail}")


def _is_isbn_10(text: str) -> bool:
    digits = compiled(r"[\s-]").sub("", text)
    return _is_all(r"\d{9}[\dX]", digits) and not (
        sum(n * "0123456789X".index(digit) for n, digit in enumerate(digits, 1)) % 11
    )


def _is_isbn_13(text: str) -> bool:
    digits = compiled(r"[\s-]").sub("", text)
    return _is_all(r"\d{13}", digits) and not (
        sum(int(digit) * (3 if n % 2 else 1) for n, digit in enumerate(digits)) % 10
    )


def _is_card(text: str) -> bool:
    digits = compiled(r"\D").sub("", text)
    weighted = (int(digit) * (2 if n % 2 else 1) for n, digit in enumerate(reversed(digits)))
    return _is_all(_CARDS, digits) and not sum(sum(divmod(n, 10)) for n in weighted) % 10


_BASE_64 = "[A-Za-z0-9+/]"
_CHECKS: dict[str, Callable[[str], bool]] = {
    "bsonobjectid": partial(_is_all, f"{_HEX}{{24}}"),
    "byte": partial(_is_all, f"({_BASE_64}{{4}})*{_BASE_64}{{2}}(==|{_BASE_64}=|{_BASE_64}{{2}})"),
    "cidr": _is_cidr,
    "creditcard": _is_card,
    "date": _is_date,
    "datetime": _is_date_time,
    "duration": lambda text: seconds(text) is not None,
    "email": partial(_is_all, rf"\s*({_ADDRESS}|[^<>@,;:]*<{_ADDRESS}>)\s*(\([^()]*\)\s*)?"),
    "hexcolor": partial(_is_all, f"#?({_HEX}{{3}}|{_HEX}{{6}})"),
    "hostname": _is_hostname,
    "ipv4": lambda text: "." in text and _is_lax_ip(text),
    "ipv6": lambda text: ":" in text and is_ip(text),
    "isbn": lambda text: _is_isbn_10(text) or _is_isbn_13(text),
    "isbn10": _is_isbn_10,
    "isbn13": _is_isbn_13,
    "k8slongname": lambda text: len(text) <= 253 and _is_all(rf"{_NAME}(\.{_NAME})*", text),
    "k8sshortname": lambda text: len(text) <= 63 and _is_all(_NAME, text),
    "mac": _is_mac,
    "rgbcolor": partial(_is_all, rf"rgb\({_BYTE},{_BYTE},{_BYTE}\)"),
    "ssn": partial(_is_all, r"\d{3}[- ]\d\d[- ]\d{4}"),
    "uri": is_uri,
    "uuid": _uuid(),
    "uuid3": _uuid("3"),
    "uuid4": _uuid("4", "[89abAB]"),
    "uuid5": _uuid("5", "[89abAB]"),
}


def fits(name: str, text: str) -> bool:
    check = _CHECKS.get(name.replace("-", ""))
    return check is None or check(text.encode(errors="replace").decode())
