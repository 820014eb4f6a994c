"""`--crds` and `--upgrade`, with no cluster."""

import json
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.clients import chart, cli, cli_json, helm_binary, run, with_helm
from tests.support.manifests import OLD_INGRESS, crd, custom
from tests.support.vendor import TEXT, release, version

BETA = version("v1beta1", old=TEXT)
STABLE = version("v1")
BOTH = crd("ex.io", "Widget", BETA, STABLE)
NEW = crd("ex.io", "Widget", STABLE)
SECRET_STORE = json.dumps(custom("external-secrets.io/v1beta1/SecretStore", "s"))


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("repo").mkdir()
    Path("repo/a.yaml").write_text(yaml.safe_dump(custom("ex.io/v1beta1/Widget", "a", spec={})))
    release(Path("new"), NEW)


def test_every_form_of_a_release_gives_the_same_answer():
    text = yaml.safe_dump(NEW)
    Path("bundle.yaml").write_text(f"{OLD_INGRESS}---\n{text}---\n{text}", "utf-16")
    chart(Path("templated"), text.replace("plural: widgets", 'plural: {{ "widgets" }}'))
    release(chart(Path("plain"), "") / "crds", NEW)
    run(helm_binary(), "package", "plain")
    Path("listed").mkdir()
    Path("listed/a.yaml").write_text(text)
    Path("listed/kustomization.yaml").write_text("resources: [a.yaml]")
    for form in ("new", "bundle.yaml", "templated", "plain", "shop-1.0.0.tgz", "listed", "-"):
        table = cli("scan", "repo", "--crds", form, input=text, env=with_helm(), code=3).stdout
        assert table.startswith("Blocked: 1 step to take before the install of 1 new CRD.")
        assert "The new CRDs are widgets.ex.io." in table


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--crds=repo"], "--crds repo has no CRD"),
        (["--crds=absent"], "there is no file or folder absent"),
        (["--crds=channels"], "two different CRDs named widgets.ex.io"),
        (["--crds=new", "--crds=other"], "neither is the newer release"),
        (["--crds=built"], "pipe `kustomize build built`"),
        (["--crds=broken.yaml"], "the CRD widgets.ex.io is not valid: spec.group must be a string"),
        (["--crds=-", "-"], "stdin cannot be both"),
        (["--upgrade=flux"], "write it like flux=2.8"),
        (["--upgrade=fluxx=2.8"], "did you mean flux?"),
    ],
)
def test_a_bad_input_gets_its_cause_and_its_remedy(flags, error):
    release(Path("channels/standard"), NEW)
    release(Path("channels/experimental"), BOTH)
    release(Path("new"), ("ex.io", "Gadget", BETA))
    release(Path("other"), ("ex.io", "Widget", BETA), ("ex.io", "Gadget", STABLE))
    (release(Path("built"), NEW) / "kustomization.yaml").write_text("resources: [https://a/b]")
    Path("broken.yaml").write_text(json.dumps(NEW | {"spec": {"group": 1}}))
    assert error in cli("scan", "repo", *flags, input="", code=1).stderr


def test_fix_takes_releases_in_any_order_and_stops_at_what_the_tree_installs():
    release(Path("both"), BOTH)
    fix = "fix", "repo", "--write", "--crds=new"
    assert "no known CRD has both" in " ".join(cli(*fix, code=3).stderr.split())
    release(Path("repo"), ("ex.io", "Widget", BETA))
    said = " ".join(cli(*fix, "--crds=both", code=3).stderr.split())
    assert "repo/widgets.ex.io.json does not serve v1; first install" in said
    release(Path("repo"), BOTH)
    cli(*fix)
    assert "ex.io/v1\n" in Path("repo/a.yaml").read_text()
    cli("scan", "repo", "--crds=new")


def test_the_table_names_the_release_that_the_tree_needs():
    Path("repo/a.yaml").write_text(SECRET_STORE)
    release(Path("repo"), ("external-secrets.io", "SecretStore", "v1beta1"))
    said = cli("fix", "repo", "--upgrade=external-secrets=0.17", code=3).stderr
    assert "first install external-secrets 0.16" in " ".join(said.split())


def test_a_manifest_whose_version_stays_is_judged_and_a_patch_does_not_block():
    release(Path("strict"), ("ex.io", "Widget", version("v1", ["size"])))
    for spec, code, status in [({"size": 1, "old": "x"}, 3, "pruned"), ({}, 0, "invalid")]:
        Path("repo/a.yaml").write_text(json.dumps(custom("ex.io/v1/Widget", "a", spec=spec)))
        (found,) = cli_json("scan", "repo", "--crds=strict", code=code)["findings"]
        assert (found["status"], found["places"][0]["file"]) == (status, "repo/a.yaml")
        assert ("spec.old" in cli("fix", "repo", "--crds=strict", code=code).stderr) is bool(code)


def test_of_two_releases_with_the_same_versions_the_last_is_asked_about():
    release(Path("wider"), ("ex.io", "Widget", version("v1", more=TEXT)))
    Path("repo/a.yaml").write_text(json.dumps(custom("ex.io/v1/Widget", "a", spec={"more": "x"})))
    cli("scan", "repo", "--crds=new", "--crds=wider")
    cli("scan", "repo", "--crds=wider", "--crds=new", code=3)


def test_a_field_that_the_next_storage_version_lacks_is_found_in_a_file():
    release(Path("moved"), ("ex.io", "Widget", STABLE, BETA))
    item = custom("ex.io/v1beta1/Widget", "a", spec={"old": "x"})
    Path("repo/a.yaml").write_text(json.dumps(item))
    (found,) = cli_json("scan", "repo", "--crds=moved", code=3)["findings"]
    assert (found["api"], found["status"]) == ("ex.io/v1/Widget", "pruned")


@pytest.mark.parametrize(
    ("rule", "old", "code"),
    [
        ("self.old.contains('/')", "a/b", 0),
        ("self.old.contains('/')", "a", 3),
        ("self.old.contains('/')", "${IMAGE}", 0),
        ("isFromALaterRelease(self.old)", "a", 4),
    ],
)
def test_a_rule_is_evaluated_on_a_file_or_else_is_a_gap(rule, old, code):
    release(Path("ruled"), ("ex.io", "Widget", version("v1", rules=[{"rule": rule}], old=TEXT)))
    Path("repo/a.yaml").write_text(json.dumps(custom("ex.io/v1/Widget", "a", spec={"old": old})))
    said = " ".join(cli("scan", "repo", "--crds=ruled", code=code).stdout.split())
    assert (rule in said) is bool(code)


def test_a_bare_scan_counts_the_vendors_removals_and_its_command_asks_about_them():
    Path("repo/a.yaml").write_text(SECRET_STORE)
    table = cli("scan", "repo").stdout
    assert "vendors have removed 1 API in these files" in table.splitlines()[0]
    (command,) = (line.split() for line in table.splitlines() if "--upgrade" in line)
    assert "the install of external-secrets 0.17" in cli(*command[1:], code=3).stdout
    cli("scan", "repo", "--upgrade=External-Secrets=v0.16.2")
    cli("fix", "--write", *command[2:])
    cli(*command[1:])
    assert "The table ends at" in cli("scan", "repo", "--upgrade=flux=99.0", code=4).stdout


@pytest.mark.parametrize(
    ("flag", "path"),
    [
        ("--crds=new", "ex.io/v1beta1/widgets"),
        ("--upgrade=strimzi=1.0", "kafka.strimzi.io/v1beta2/kafkas"),
    ],
)
def test_report_finds_the_calls_that_the_release_would_break(flag, path):
    reference = dict(zip(("apiGroup", "apiVersion", "resource"), path.split("/"), strict=True))
    event = {"auditID": "1", "stage": "ResponseComplete", "verb": "list", "objectRef": reference}
    event |= {"requestReceivedTimestamp": "2026-01-01T00:00:00Z", "requestURI": f"/apis/{path}"}
    options = {"input": json.dumps(event), "code": 3}
    assert cli_json("report", "--audit-log=-", flag, **options)["blockers"] == [path]
    markdown = cli("report", "--audit-log=-", flag, "-omarkdown", **options).stdout
    assert markdown.startswith(f"## Blocked: a vendor removes `{path}")


def test_the_proxy_loads_no_library_of_schemas():
    program = (
        "import sys, kube_discovery_proxy.commands.serve, kube_discovery_proxy.commands.run\n"
        "from kube_discovery_proxy.commands import common\n"
        "assert common.read_policy({'config': None, 'crds': ['new'], 'upgrade': []}).upgrade\n"
        "print(sorted({'cel_expr_python', 'google.protobuf', 're2'} & set(sys.modules)))"
    )
    assert run(sys.executable, "-c", program).stdout == "[]\n"
