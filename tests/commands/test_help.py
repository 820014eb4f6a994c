"""What --help costs, and that its examples are real."""

import shlex
import sys

import click
import pytest

from kube_discovery_proxy import NAME
from kube_discovery_proxy.commands.cli import cli
from tests.support.clients import run

PATHS = [[name] for name in cli.commands] + [["migrate", "crds"], ["migrate", "releases"]]


def command_and_rest(words, command=cli):
    while isinstance(command, click.Group) and words:
        command = command.commands[words[0]]
        words = words[1:]
    return command, words


def test_help_lists_every_command_and_imports_none():
    output = run(sys.executable, "-v", "-m", "kube_discovery_proxy", "--help")
    assert "import 'kube_discovery_proxy.commands.cli'" in output.stderr
    for name in cli.commands:
        assert f"\n  {name} " in output.stdout
        assert f"import 'kube_discovery_proxy.commands.{name}'" not in output.stderr


@pytest.mark.parametrize("path", PATHS, ids=" ".join)
def test_help_ends_with_examples_that_the_command_takes(path):
    command, _ = command_and_rest(path)
    lines = command.get_help(click.Context(command)).partition("Examples:\n")[2].splitlines()
    assert lines
    for line in lines:
        program, *words = shlex.split(line)
        assert [program, *words[: len(path)]] == [NAME, *path]
        meant, arguments = command_and_rest(words)
        meant.make_context(NAME, arguments)


def test_the_proxy_does_not_load_rich():
    program = f"import sys\nfrom {cli.callback.__module__} import cli\ncli.commands['serve']\n"
    assert run(sys.executable, "-c", f"{program}print('rich' in sys.modules)").stdout == "False\n"
