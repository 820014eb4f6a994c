"""`plan --crds` against what a real apiserver then does. `make test-upgrades` is the long run."""

import json

import pytest

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.schemas.formats import NOT_ALWAYS_CHECKED
from kube_discovery_proxy.schemas.validation import Schema
from tests.support.manifests import custom, install
from tests.support.vendor import TEXT, version
from tests.upgrades.changes import CEL, RULES
from tests.upgrades.comparing import compare
from tests.upgrades.schemas import FORMATS, WORDS

pytestmark = pytest.mark.extended


def test_no_harmful_upgrade_is_clear_and_few_harmless_ones_are_not():
    # The last two have a second writer, whose part is easy to misjudge.
    compared = compare([*range(120), 1100717, 1102887])
    harmful = [case for case in compared if case.harm]
    harmless = [case for case in compared if not case.harm]
    assert len(harmful) > 20
    assert len(harmless) > 60
    assert not [str(case) for case in harmful if case.outcome == "clear"]
    assert len([case for case in harmless if case.outcome == "blocked"]) <= 0.02 * len(harmless)
    assert len([case for case in compared if case.outcome == "uncertain"]) <= 0.03 * len(compared)


def test_each_format_and_each_function_of_rules_judges_a_text_as_the_apiserver_does():
    rules = [
        *(rule for rule in CEL["string"] if "oldSelf" not in rule),
        "isCIDR(self)",
        "isIP(self) && ip(self).family() == 4",
        "isURL(self) && url(self).getHostname() == 'a.b' && url(self).getPort() == ''",
        "quantity(self).compareTo(quantity('7')) == 0",
        "[self.findAll('[0-9]').size(), 1].sum() > 9",
        "[self.size(), 9].isSorted() && [self.size(), 3].max() != 3",
        "sets.intersects([self], ['7', 'a']) || sets.equivalent([self], ['b', 'b'])",
    ]
    checked = [name for name in FORMATS if name not in NOT_ALWAYS_CHECKED]
    nodes = [{"format": name} for name in checked] + [{RULES: [{"rule": rule}]} for rule in rules]
    fields = {f"f{number}": TEXT | {"maxLength": 64} | node for number, node in enumerate(nodes)}
    entry = version("v1", **fields)
    schema = Schema(entry["schema"]["openAPIV3Schema"])
    wrong = []
    with Sandbox("1.34.3", audit=False) as cluster:
        install(cluster, "texts.test", "Text", entry)
        for text in sorted({*WORDS, *(text for texts in FORMATS.values() for text in texts)}):
            # A flaw in a format would keep the apiserver from evaluating any rule.
            for names in (list(fields)[: len(checked)], list(fields)[len(checked) :]):
                item = custom("texts.test/v1/Text", "a", spec=dict.fromkeys(names, text))
                path = "/apis/texts.test/v1/namespaces/default/texts?dryRun=All"
                answer = json.loads(cluster.request("POST", path, item)[1])
                causes = answer.get("details", {}).get("causes", ())
                theirs = {cause["field"].removeprefix("spec.") for cause in causes} - {"<nil>"}
                flaws = schema.judge(item).flaws
                assert all(flaw.keyword != "unsure" for flaw in flaws), (text, flaws)
                ours = {flaw.path[1] for flaw in flaws}
                wrong += [(text, fields[name]) for name in ours ^ theirs]
    assert not wrong
