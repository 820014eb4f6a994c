import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.policy import Mode, Policy, advice
from kube_discovery_proxy.policy import file as policyfile
from tests.support.served import policy, view

CLEAN = 'mode: strict\ntargetVersion: "1.30"\nexclude:\n  - ex.io\nkeepInUse: true\n'
EXAMPLES = sorted(Path(__file__).parents[2].glob("config/*.yaml"))


@pytest.mark.parametrize(
    "saved",
    [
        *(CLEAN.encode(codec) for codec in ("utf-8-sig", "utf-16")),
        f"\ufeff{CLEAN}".encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
        f"---\n{CLEAN}keep:\nremovals: ~\ndeny: ''\n---\n".encode(),
        CLEAN.replace("\n  -", "").encode(),
        b"Mode: STRICT\ntarget_version: 1.30\nEXCLUDE: [ex.io]\nkeep-in-use: Yes",
        *(CLEAN.replace('"1.30"', text).encode() for text in ("1.30", "v1.30", "1.30.2-gke.100")),
    ],
    ids=lambda saved: "",
)
def test_a_file_as_people_save_it(saved):
    assert policyfile.read(saved, "policy.yaml") == policy(CLEAN)
    assert policy(CLEAN).target_version == (1, 30)


@pytest.mark.parametrize("text", ["", "\n", "# nothing\n", "---\n", "{}", "\ufeff"])
def test_an_empty_file_is_the_default(text):
    assert policyfile.read(text.encode(), "policy.yaml") == Policy(keep_in_use=True)


@pytest.mark.parametrize("key", ["exclude", "resource.exclusions"])
def test_exclusions_pasted_from_argocd_cm(key):
    block = "  ### noisy\n  - apiGroups:\n    - ''\n    kinds:\n    - Endpoints\n"
    assert policy(f"{key}: |\n{block}") == policy("exclude: [{apiGroups: [''], kinds: Endpoints}]")


def test_flags_beat_the_file_and_add_to_its_lists():
    flags = {"mode": ["observe"], "keepInUse": ["False"], "exclude": ["a.io,b.io"]}
    merged = policyfile.read(CLEAN.encode(), "policy.yaml", flags)
    assert merged == policy("{mode: observe, targetVersion: 1.30, exclude: [ex.io, a.io, b.io]}")


def test_all_mistakes_are_reported_together_with_their_places():
    text = "mode: prefered\nexlude: []\nkeep: [a//b]\ndeny: none\ndeny: none\ntargetVersion: new\n"
    text += "exclude: |\n  - apiGroup: [a]\n"
    with pytest.raises(UserError) as caught:
        policyfile.read(text.encode(), "p.yaml", {"deny": ["remove"]})
    for expected in (
        "p.yaml:1:7: unknown value 'prefered'; did you mean preferred?",
        "p.yaml:2:1: unknown key 'exlude'; did you mean exclude?",
        "p.yaml:3:8: 'a//b' is not a rule",
        "p.yaml:5:1: deny is repeated",
        "p.yaml:6:16: 'new' is not a Kubernetes release",
        "p.yaml:8:3: unknown key 'apiGroup'; did you mean apiGroups?",
        "--deny: unknown value 'remove'; did you mean removed?",
    ):
        assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("exclude: [*.io]", "quote values that start with"),
        ("exclude: [{}]", "would match every API"),
        ("exclude: [{clusters: ['*']}]", "would match every API"),
        ("exclude: [{apiGroups: [~], kinds: [Pod]}]", "has an empty item"),
        ("exclude: [/apis/apps/v1/namespaces/a/deployments]", "too many parts"),
        (f"exclude: [{{apiGroups: ['{'{a,b}' * 12}']}}]", "too many alternatives"),
        ("resource.inclusions: '- kinds: [Pod]'", "a policy has no such list"),
        ("{kind: ConfigMap, data: {resource.inclusions: x}}", "a policy has no such list"),
        ("targetVersion: 1.3", "if you meant 1.30"),
        ("mode: strict\0", "save it as UTF-8"),
        ("removals: [{replacement: a/v1}]", "needs an api"),
        ("mode: strict\n---\nmode: observe", "a second document"),
        ("- a", "expected keys and values"),
        ("#" * (policyfile.MAX_BYTES + 1), "larger than 1 MiB"),
        ("[" * 100_000, "nested deeper than 32"),
        ("exclude: &a [*a]", "aliases included"),
        ("".join(f"k{n}: &k{n} [{f'*k{n - 1},' * 9 if n else 1}]\n" for n in range(30)), "aliases"),
    ],
    ids=lambda text: text[:20],
)
def test_a_refusal_names_its_cause(text, message):
    with pytest.raises(UserError, match=message):
        policy(text)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_each_example_loads_and_survives_being_written(path):
    loaded = policy(path.read_text())
    assert (loaded == Policy()) == (path.name == "default.yaml")
    assert policy(policyfile.write(loaded)) == loaded


def hidden(text, **flags):
    loaded = policyfile.read(text.encode(), "policy.yaml", flags)
    judged = replace(view("mode: compatible"), policy=replace(loaded, mode=Mode.COMPATIBLE))
    return {str(api) for api, verdict in judged.served() if verdict.hidden}


@pytest.mark.parametrize(
    ("rule", "apis"),
    [
        ("v1 Endpoints", {"v1/endpoints"}),
        ("policy/v1beta1 PodSecurityPolicy", {"policy/v1beta1/podsecuritypolicies"}),
        ("v1 Endpoints, ex.io/v1 Widget", {"v1/endpoints", "ex.io/v1/widgets"}),
        ("ex.io/v1 extensions", {"ex.io/v1/widgets", "extensions/v1beta1/ingresses"}),
        ("/apis/extensions/v1beta1/ingresses", {"extensions/v1beta1/ingresses"}),
        ("/api/v1/endpoints", {"v1/endpoints"}),
    ],
)
def test_a_rule_as_kubernetes_prints_it(rule, apis):
    assert hidden(f"exclude: ['{rule}']") == hidden("", exclude=[rule]) == apis


@pytest.mark.parametrize(
    "rule",
    [
        *("v1 endpoints", "policy v1beta1", "extensions Ingress", "v1 Endpoints Pod"),
        *("v1, Endpoints", "ex.io v1/Widget", "policy/v1beta1 *"),
    ],
)
def test_words_that_could_be_one_rule_or_two_are_refused(rule):
    with pytest.raises(UserError, match="could be one rule or two"):
        policy(f"exclude: ['{rule}']")


def test_braces_are_read_as_in_argo_cd():
    entry = "{apiGroups: ['{extensions,networking.{k8s,x}.io}'], kinds: [Ingress]}"
    assert {api.split("/")[0] for api in hidden(f"exclude: [{entry}]")} == {
        "extensions",
        "networking.k8s.io",
    }


def test_of_a_whole_argocd_cm_the_exclusions_are_read():
    data = {"url": "https://argo", "resource.exclusions": "- apiGroups: [extensions]\n"}
    text = yaml.safe_dump({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {}, "data": data})
    assert hidden(text) == {"extensions/v1beta1/ingresses"}


def test_a_block_of_blank_lines_is_no_rule():
    assert policy("exclude: |+\n" + "\n" * 500_000) == policy()


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ("ingresses.v1beta1.extensions", "write it as extensions/v1beta1/ingresses."),
        ("widgets.ex.io", "write it as ex.io/*/widgets."),
        ("ex.io/Widget", "write it as ex.io/*/Widget."),
        ("{apiGroups: [v1], kinds: [Pod]}", "Argo CD matches nothing with 'v1'"),
        ("{kinds: ['Wid*']}", "Argo CD matches nothing with 'Wid*'"),
        ("{kinds: [widgets]}", "Argo CD matches nothing with 'widgets'"),
        ("{kinds: [Widget], clusters: ['https://other']}", "so it is not applied"),
    ],
)
def test_a_rule_that_may_surprise_its_author_gets_a_warning(rule, warning):
    loaded = policy(f"exclude: [{rule}]").for_cluster(["https://here"])
    (given,) = advice.warnings(loaded, view().catalog)
    assert warning in given.message


@pytest.mark.parametrize(
    ("text", "covered"),
    [
        ("mode: prefered\nremoteClusters: [a, b]", ["a", "b"]),
        ("mode: prefered\nremoteClusters: []", []),
        ("mode: prefered\n# remoteClusters: [a]", []),
        ("mode: prefered\nexclude: [{apiGroups: [a], clusters: [b]}]", []),
        ("remoteCluster: [a]", ["*"]),
        ("remteClusters: [a]", ["*"]),
        ("mode: [\nremoteClusters: [a]", ["*"]),
        ("mode: [", []),
    ],
)
def test_the_remote_clusters_that_a_policy_with_a_mistake_may_cover(text, covered):
    with pytest.raises(policyfile.PolicyError) as raised:
        policyfile.read(text.encode(), "policy.yaml")
    assert raised.value.remote_clusters == covered
