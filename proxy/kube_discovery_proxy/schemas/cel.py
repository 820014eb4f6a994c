"""CEL, with those of Kubernetes' own functions that rules commonly call.

A rule that calls any other does not compile here, and so is not judged.
"""

import ipaddress
import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from kube_discovery_proxy.schemas import formats, patterns

# The errors that the apiserver's evaluator gives too, and for which it refuses an object. Any other
# may come from what this one lacks.
_REFUSALS = re.compile(
    "Key not found|Index error|by zero|integer overflow|cannot convert string|dereference"
    "|Duration conversion failed|not valid here"
)
_QUANTITY = re.compile(
    r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([-+]?[0-9]{1,2})|([A-Za-z]{0,2}))"
)
_SUFFIXES = {
    **{f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: 1000.0**power for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
}


def evaluate(expression: str, value: Any) -> bool | str | None:
    """Give a rule's result, or the error that the apiserver would meet too. None is not known."""
    program = _compiled(expression)
    if program is None:
        return None
    try:
        result = program.eval(data={"self": value}).value()
    except (RuntimeError, ValueError):  # such as after 10,000 rounds of a loop
        return None
    if isinstance(result, bool):
        return result
    return str(result) if _REFUSALS.search(str(result)) else None


def duration(seconds: float) -> Duration:
    message = Duration()
    message.FromTimedelta(timedelta(seconds=seconds))
    return message


def timestamp(time: datetime) -> Timestamp:
    message = Timestamp()
    message.FromDatetime(time)
    return message


@lru_cache(maxsize=4096)
def _compiled(expression: str) -> cel.Expression | None:
    try:
        return _environment().compile(expression)
    except RuntimeError:
        return None


@cache
def _environment() -> cel.Env:
    standard = [
        ext_strings.ExtStrings(),
        ext_optional.ExtOptional(),
        ext_lists.ExtLists(),
        ext_bindings.ExtBindings(),
    ]
    own = cel.CelExtension("kubernetes", list(_declarations()))
    return cel.NewEnv(variables={"self": cel.Type.DYN}, extensions=[*standard, own])


def _declarations() -> Iterator[cel.FunctionDecl]:
    """Declare the functions. A URL and an address stay strings, and a quantity is a double."""
    text = cel.Type.STRING
    truth = cel.Type.BOOL
    whole = cel.Type.INT
    double = cel.Type.DOUBLE
    items = cel.Type.LIST
    anything = cel.Type.DYN
    # A name that starts with a dot is that of a method.
    functions: dict[str, tuple[list[cel.Type], cel.Type, Callable[..., Any]]] = {
        ".find": ([text, text], text, lambda value, regex: [*_found(value, regex), ""][0]),
        ".findAll": ([text, text], items, _found),
        ".isSorted": ([items], truth, lambda values: values == sorted(values)),
        ".sum": ([items], anything, sum),
        ".min": ([items], anything, lambda values: min(_checked(values, bool))),
        ".max": ([items], anything, lambda values: max(_checked(values, bool))),
        "sets.contains": ([items, items], truth, _contains),
        "sets.equivalent": (
            [items, items],
            truth,
            lambda a, b: _contains(a, b) and _contains(b, a),
        ),
        "sets.intersects": ([items, items], truth, lambda a, b: any(item in a for item in b)),
        "isURL": ([text], truth, formats.is_uri),
        "url": ([text], text, lambda value: _checked(value, formats.is_uri)),
        ".getScheme": ([text], text, lambda url: urlsplit(url).scheme),
        ".getHost": ([text], text, _host),
        ".getHostname": ([text], text, lambda url: re.sub(r":[0-9]*$", "", _host(url)).strip("[]")),
        ".getPort": ([text], text, lambda url: "".join(re.findall(r":([0-9]*)$", _host(url)))),
        "isIP": ([text], truth, _is_ip),
        "ip": ([text], text, lambda value: str(ipaddress.ip_address(_checked(value, _is_ip)))),
        ".family": ([text], whole, lambda address: 6 if ":" in address else 4),
        "isCIDR": ([text], truth, _is_cidr),
        "isQuantity": ([text], truth, lambda value: _quantity(value) is not None),
        "quantity": ([text], double, lambda value: _checked(_quantity(value), _is_there)),
        ".isGreaterThan": ([double, double], truth, lambda a, b: a > b),
        ".isLessThan": ([double, double], truth, lambda a, b: a < b),
        ".compareTo": ([double, double], whole, lambda a, b: (a > b) - (a < b)),
    }
    for name, (parameters, result, function) in functions.items():
        overload = cel.Overload(f"kubernetes_{name}", result, parameters, name[0] == ".", function)
        yield cel.FunctionDecl(name.lstrip("."), [overload])


def _checked(value: Any, test: Callable[[Any], bool]) -> Any:
    if not test(value):
        raise ValueError("not valid here")
    return value


def _is_there(value: Any) -> bool:
    return value is not None


def _found(text: str, pattern: str) -> list[str]:
    return [match[0] for match in patterns.compiled(pattern).finditer(text)]


def _contains(values: list[Any], wanted: list[Any]) -> bool:
    return all(item in values for item in wanted)


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _is_ip(text: str) -> bool:
    return formats.is_ip(text) and not getattr(ipaddress.ip_address(text), "ipv4_mapped", None)


def _is_cidr(text: str) -> bool:
    address, _, bits = text.partition("/")
    return _is_ip(address) and formats.fits("cidr", text) and str(int(bits)) == bits


def _quantity(text: str) -> float | None:
    found = _QUANTITY.fullmatch(text)
    if not found:
        return None
    size = 10.0 ** int(found[2]) if found[2] else _SUFFIXES.get(found[3])
    return None if size is None else round(float(found[1]) * size, 9)
