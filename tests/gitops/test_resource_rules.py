import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kube_discovery_proxy.gitops import globs, resource_rules

REAL = "https://10.96.0.1:443"
PROXY = "https://127.0.0.1:7443"
OTHERS = [
    "https://kubernetes.default.svc",
    "https://127.0.0.1:6443",
    "https://a.test:7443",
    f"{PROXY}0",
]


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        *(
            (glob, True)
            for glob in (
                *("*", "**:443", "https://10.*", "http?://10.96.0.1\\:443", "https://[0-9]*"),
                *("https://{a,{10,b}}.*", "https://[!a-z]*", "https://[21]0*", "https://{10*"),
            )
        ),
        *(
            (glob, False)
            for glob in (
                "HTTPS://*",
                "https://10.96.0.1",
                "https://[",
                "https://[0-9a-z]*",
                "*}",
                "",
            )
        ),
    ],
)
def test_globs_match_as_in_go(glob, expected):
    assert globs.matches(glob, REAL) is expected


@given(st.lists(st.sampled_from([*"ab-*?", "[ab]", "[!a]", "{a,b*}"]), max_size=5), st.data())
def test_a_glob_without_one_text_matches_all_the_others(parts, data):
    glob = "".join(parts)
    texts = st.text("ab-c", max_size=4)
    left_out = data.draw(texts)
    rest = globs.without(glob, left_out)
    for text in (left_out, *data.draw(st.lists(texts, min_size=10))):
        expected = globs.matches(glob, text) and text != left_out
        assert any(globs.matches(each, text) for each in rest) is expected


@pytest.mark.parametrize(
    "clusters", [[REAL], ["https://10.*", "*.svc"], [PROXY], ["https://127.*"], ["*:7443", "*.svc"]]
)
def test_a_rule_takes_the_proxy_for_the_apiserver_and_all_else_as_before(clusters):
    text = resource_rules.aliased(json.dumps([{"kinds": ["A"], "clusters": clusters}]), REAL, PROXY)
    (rule,) = yaml.safe_load(text)
    assert rule["kinds"] == ["A"]
    assert rule["clusters"]  # or it would match all
    for now, before in [(PROXY, REAL), *zip(OTHERS, OTHERS, strict=True)]:
        expected = any(globs.matches(glob, before) for glob in clusters)
        assert any(globs.matches(glob, now) for glob in rule["clusters"]) is expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# none",
        "[",
        "a: b",
        "- kinds: [A]",
        "- clusters: []",
        "- clusters: ['*'] # all",
        "- &a {<<: *a}",
    ],
)
def test_what_needs_no_change_stays_as_it_was_typed(text):
    assert resource_rules.aliased(text, REAL, PROXY) == text


def test_anchors_merges_and_any_letter_case():
    text = f"- {{<<: &base {{Clusters: &list ['{REAL}']}}, kinds: [A]}}\n- clusters: *list\n- *base"
    rules = yaml.safe_load(resource_rules.aliased(text, REAL, PROXY))
    assert [rule.get("Clusters") or rule["clusters"] for rule in rules] == [[REAL, PROXY]] * 3


def test_a_glob_that_stands_for_billions_is_refused():
    with pytest.raises(ValueError, match="split it"):
        resource_rules.aliased(json.dumps([{"clusters": ["{a,b}" * 40]}]), REAL, PROXY)


def test_selectors_are_among_the_rules_and_keep_their_selector():
    rule = {"kinds": ["Pod"], "clusters": [REAL], "selector": "tier!=noisy"}
    changed = yaml.safe_load(resource_rules.aliased(json.dumps([rule]), REAL, PROXY))
    assert changed == [rule | {"clusters": [REAL, PROXY]}]
    assert "resource.selectors" in resource_rules.KEYS
