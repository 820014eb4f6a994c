"""The docs name what the code has. On a failure, the message holds what to paste."""

import re
from collections import defaultdict

import click
import pytest

from kube_discovery_proxy.commands.cli import cli
from kube_discovery_proxy.policy import file as policyfile
from kube_discovery_proxy.serve.metrics import PREFIX, Metrics
from tests.support.clients import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def flag_table():
    rows = defaultdict(list)
    commands = {}
    for name, command in cli.commands.items():
        inner = getattr(command, "commands", {"": command})
        commands |= {f"{name} {part}".strip(): each for part, each in inner.items()}
    for name, command in commands.items():
        context = click.Context(command, show_default=True)
        for option in command.params:
            if isinstance(option, click.Option):
                rows[option.get_help_record(context)].append(name)
    lines = [f"`{flag}`\t{', '.join(names)}\t{text}" for (flag, text), names in rows.items()]
    lines = [line.replace("migrate crds, migrate releases", "migrate") for line in lines]
    cells = (" ".join(line.replace("|", "\\|").replace("\t", " | ").split()) for line in lines)
    return "".join(f"| {line} |\n" for line in cells)


def test_the_table_of_flags_is_what_help_says():
    assert f"|---|\n{flag_table()}\n" in page("commands.md") + "\n", f"\n{flag_table()}"


def test_every_metric_and_log_event_is_listed_and_no_other():
    source = "".join(file.read_text() for file in ROOT.glob("proxy/**/*.py"))
    events = re.findall(r'(?:log\.(?:info|warning|error)|write)\(\s*"(\w+)"', source)
    metrics = re.findall(rf"# TYPE {PREFIX}(\w+)", Metrics().exposition().decode())
    listed = re.findall(r"^\| `(\w+)` \|", page("metrics-and-logs.md"), re.MULTILINE)
    assert sorted(listed) == sorted([*set(events), *metrics])


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_links_lead_somewhere(file):
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([\w-]+))?\)", file.read_text()):
        target = file.parent / path if path else file
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_policies_on_the_configuration_page_load():
    examples = re.findall(r"```yaml\n(.*?)```", page("configuration.md"), re.DOTALL)
    assert examples
    for example in examples:
        assert policyfile.read(example.encode(), "configuration.md").rules
