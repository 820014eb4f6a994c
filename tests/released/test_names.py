"""What 0.1.0 offered keeps working: each importable name with its arguments, and its policies.

In names-0.1.0.txt, `name=` is an argument with a default. The files here never change.
"""

import importlib
import inspect
import sys
from functools import reduce
from pathlib import Path

import pytest
import yaml

from kube_discovery_proxy.core import policyfile
from tests.support.clients import run

HERE = Path(__file__).parent


def recorded():
    modules = {}
    for line in (HERE / "names-0.1.0.txt").read_text().splitlines():
        if line.startswith(" "):
            modules[next(reversed(modules))].append(line.strip())
        else:
            modules[line] = []
    return modules


def assert_takes(function, arguments):
    """Both by position and by name, and without those that had a default."""
    signature, positional, named, required, by_position = inspect.signature(function), [], {}, {}, 1
    for argument in filter(None, arguments.split(", ")):
        if argument.startswith("*"):
            by_position = False
            assert argument == "*" or argument in str(signature)
            continue
        name = argument.rstrip("=")
        named[name] = name
        positional += [name] if by_position else []
        required |= {} if argument.endswith("=") else {name: name}
    signature.bind(**named)
    signature.bind(**required)
    assert list(signature.bind_partial(*positional).arguments) == positional


@pytest.mark.parametrize(("module", "entries"), recorded().items(), ids=list(recorded()))
def test_a_released_module_has_its_names_and_their_arguments(module, entries):
    imported = importlib.import_module(module)
    for entry in entries:
        name, called, arguments = entry.partition("(")
        value = reduce(getattr, name.split("."), imported)
        if called:
            assert_takes(value, arguments.removesuffix(")"))


def test_each_module_can_be_the_first_that_a_program_imports_from_its_package():
    statements = (f"from {' import '.join(m.rsplit('.', 1))}" for m in recorded() if "." in m)
    run(sys.executable, "-Werror", "-c", "\n".join(reversed(list(statements))))


@pytest.mark.parametrize("path", sorted(HERE.glob("config-0.1.0/*")), ids=lambda path: path.name)
def test_a_released_policy_opens_whole(path):
    written = {key: value for key, value in yaml.safe_load(path.read_text()).items() if value}
    assert written.items() <= policyfile.as_document(policyfile.read(path.read_bytes(), "")).items()
