import json
from pathlib import Path

import pytest
import yaml

from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.policy import Policy
from kube_discovery_proxy.core.policy import file as policyfile
from tests.support.served import policy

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
    assert policy(text) == Policy()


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
