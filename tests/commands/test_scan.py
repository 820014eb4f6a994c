import json
import os

import pytest
import yaml

from kube_discovery_proxy.apis import vendors
from tests.support.clients import PROXY, chart, cli, cli_json, helm_binary, run, with_helm
from tests.support.manifests import NEW_INGRESS, OLD_INGRESS, custom, gated
from tests.support.planning import gaps_of

OLD = yaml.safe_load(OLD_INGRESS)
SCAN = ("scan", "-t", "1.22")


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def places(result):
    found = (place for each in result["findings"] for place in each["places"])
    return [(each["file"], each.get("line", 0), each.get("object", "")) for each in found]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (f"{NEW_INGRESS}---\n# old\n---{OLD_INGRESS}".encode(), 9),
        (OLD_INGRESS.replace("\n", "\r\n").encode("utf-8-sig"), 2),
        (OLD_INGRESS.encode("utf-16"), 2),
        (json.dumps([OLD], indent="\t").replace("/", "\\/").encode(), 3),
        (json.dumps({"kind": "List", "apiVersion": "v1", "items": [OLD]}).encode(), 1),
        (b"apiVersion: extensions/v1beta1\nkind: IngressList\nitems:\n- metadata: {name: shop}", 4),
        (b"x: &v extensions/v1beta1\napiVersion: *v\nkind: Ingress\nmetadata: {name: shop}", 2),
        (
            b"x: &b {apiVersion: extensions/v1beta1, kind: Ingress}\n<<: *b\n"
            b"metadata: {name: shop}",
            1,
        ),
        (b"apiVersion:\n  >-\n  extensions/v1beta1\nkind: Ingress\nmetadata: {name: shop}", 2),
    ],
    ids=lambda value: "",
)
def test_a_manifest_as_people_write_it(tmp_path, content, line):
    (tmp_path / "a.yaml").write_bytes(content)
    assert places(cli_json(*SCAN, "a.yaml", code=3)) == [("a.yaml", line, "shop")]


@pytest.mark.parametrize("kind", ["ingress", "Ingress.", "\uff29ngress"])
def test_a_misspelled_kind_is_not_passed_as_clean(kind):
    result = cli_json(*SCAN, "-", input=OLD_INGRESS.replace("Ingress", kind), code=4)
    assert gaps_of(result) == ["stdin:2: no such API; did you mean extensions/v1beta1/Ingress?"]


def test_the_whole_table(tmp_path):
    (tmp_path / "broken.yaml").write_text("apiVersion: {{ api }}\nkind: [")
    (tmp_path / "values.yaml").write_text("not: [a manifest")
    (tmp_path / "notes.txt").write_text(OLD_INGRESS)
    (tmp_path / "a.yml").write_text(
        "{apiVersion: external-secrets.io/v1beta1, kind: SecretStore, metadata: {name: s}}\n---\n"
        "{apiVersion: batch/v1beta1, kind: CronJob, metadata: {name: c, namespace: ns}}"
    )
    assert cli(*SCAN, ".", "-", input=OLD_INGRESS, code=3).stdout == (
        """\
Blocked: 1 thing to fix for 1.22, and vendors have removed 1 API in these files.
  Read: 2 files.

Step 2: Move what writes the old version
  Rewrite extensions/v1beta1/Ingress as networking.k8s.io/v1/Ingress
    extensions/v1beta1 Ingress is removed in v1.22.
    - stdin:2 shop
  `fix`, with the same arguments, prints a diff that rewrites them.

Later, since these do not block
  Rewrite batch/v1beta1/CronJob as batch/v1/CronJob
    batch/v1beta1 CronJob is deprecated, and 1.25 removes it.
    - a.yml:3 ns/c
  Rewrite external-secrets.io/v1beta1/SecretStore as
    external-secrets.io/v1/SecretStore
    external-secrets.io/v1beta1 SecretStore is deprecated, and external-secrets
    0.17 removes it.
    - a.yml:1 s
  A vendor's removal blocks once you ask about its release:
    kube-discovery-proxy scan . - --upgrade=external-secrets=0.17

Not read
  - broken.yaml:3:1: not valid YAML: did not find expected node content; indent
    with spaces, and quote values that start with * or hold a colon. Repair the
    file.

Notes
  - Prose or a comment names a removed API in 1 place, such as notes.txt:2.
"""
    )
    assert cli(*SCAN, ".", code=4).stdout.startswith("Not all was read.")
    cli(*SCAN, ".", "--fail-on=deprecated", "--allow-incomplete", code=2)


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    (tmp_path / "a.yaml").write_bytes(OLD_INGRESS.replace("name: shop", "name: café").encode())
    assert (
        "caf\\xe9" in run(PROXY, *SCAN, "a.yaml", env={"PYTHONIOENCODING": "ascii"}, code=3).stdout
    )


@pytest.mark.parametrize(
    ("api", "kind", "release"),
    [
        ("image.toolkit.fluxcd.io/v1beta1", "ImagePolicy", "Flux 2.7"),
        ("image.toolkit.fluxcd.io/v1beta2", "ImageUpdateAutomation", "Flux 2.9"),
        ("karpenter.k8s.aws/v1beta1", "EC2NodeClass", "Karpenter 1.1"),
    ],
)
def test_a_known_removal_is_a_deprecation_with_the_vendors_release(api, kind, release):
    (found,) = cli_json(*SCAN, "-", input=f"{{apiVersion: {api}, kind: {kind}}}")["findings"]
    assert (found["removed_in"], found["blocks"]) == (release, False)
    assert found["replacement"] == f"{api.partition('/')[0]}/v1/{kind}"


def test_a_vendors_removal_blocks_only_if_the_policy_lists_it(tmp_path):
    (tmp_path / "policy").write_text("{targetVersion: 1.34, removals: [karpenter.sh/v1beta1]}")
    manifest = "{apiVersion: karpenter.sh/v1beta1, kind: NodePool}"
    (found,) = cli_json("scan", "--config=policy", "-", input=manifest, code=3)["findings"]
    assert (found["removed_by"], found["removed_in"]) == ("vendor", "Karpenter 1.1")
    assert all(row.source.startswith("https://") and row.removed_in for row in vendors.TABLE)


def test_links_pipes_and_bombs_neither_loop_nor_hang(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a.yaml").write_text(OLD_INGRESS)
    for link, target in {"d/up": "..", "again.yaml": "d/a.yaml", "self.yaml": "self.yaml"}.items():
        (tmp_path / link).symlink_to(target)
    os.mkfifo(tmp_path / "pipe.yaml")
    (tmp_path / "zero.yaml").symlink_to("/dev/zero")
    lists = (f"- &l{n + 1} {{kind: List, items: [{f'*l{n},' * 9}]}}\n" for n in range(40))
    (tmp_path / "bomb.yaml").write_text("- &l0 {apiVersion: *x}\n" + "".join(lists))
    (tmp_path / "deep.yaml").write_text("apiVersion: " + "[" * 100_000)
    result = cli_json(*SCAN, ".", code=3)
    assert places(result) == [("d/a.yaml", 2, "shop")]
    unread = sorted(line.partition(":")[0] for line in gaps_of(result))
    assert unread == ["bomb.yaml"]
    assert all(name in str(result["notes"]) for name in ("deep.yaml", "self.yaml", "zero.yaml"))


def test_a_chart_is_rendered_for_the_target(tmp_path):
    template = """{{ if .Capabilities.APIVersions.Has "policy/v1/PodDisruptionBudget" }}
apiVersion: policy/v1
{{ else }}
apiVersion: policy/v1beta1
{{ end }}
kind: PodDisruptionBudget
---
{{ if semverCompare ">=1.25" .Capabilities.KubeVersion.Version }}
apiVersion: batch/v1beta1
kind: CronJob
{{ end }}"""
    chart(tmp_path / "shop", template)
    assert places(cli_json(*SCAN, ".", env=with_helm())) == []
    result = cli_json("scan", "-t1.25", ".", env=with_helm(), code=3)
    assert places(result) == [("shop/templates/all.yaml", 9, "")]
    result = cli_json("scan", "-t1.25", ".", env={"PATH": "/nonexistent"}, code=4)
    assert "cannot run helm" in gaps_of(result)[0]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["fix", "."], "pass -t"),
        ([*SCAN, "gone"], "no file or folder"),
        (["scan", "-t1.3", "."], "1.30"),
    ],
)
def test_a_mistake_is_an_error(args, message):
    assert message in cli(*args, code=1).stderr


@pytest.mark.parametrize("piped", ["", "---\n", "Error: apiVersion not set"])
def test_no_manifest_at_all_is_an_error_unless_that_is_allowed(piped):
    assert "--allow-empty" in cli(*SCAN, "-", input=piped, code=1).stderr
    assert cli_json(*SCAN, "-", "--allow-empty", input=piped)["notes"] == ["No manifest was found."]


def test_a_chart_that_does_not_render_is_a_gap_and_its_pipe_works(tmp_path):
    chart(
        tmp_path / "shop",
        NEW_INGRESS.replace("networking.k8s.io/v1", '{{ required "it" .Values.api }}'),
    )
    assert "`helm template` with your values" in " ".join(
        cli(*SCAN, ".", env=with_helm(), code=4).stdout.split()
    )
    rendered = run(helm_binary(), "template", "shop", "--set=api=networking.k8s.io/v1").stdout
    cli(*SCAN, "-", "--require-complete", input=rendered)


@pytest.mark.parametrize("path", ["packed", "packed/shop-1.0.0.tgz"])
def test_a_packed_chart_is_rendered(tmp_path, path):
    run(helm_binary(), "package", chart(tmp_path / "shop", OLD_INGRESS), "-d", "packed")
    run("tar", "czf", "packed/other.tgz", "shop/templates")
    result = cli_json(*SCAN, path, env=with_helm(), code=3)
    assert (places(result), gaps_of(result)) == (
        [("packed/shop-1.0.0.tgz/templates/all.yaml", 0, "shop")],
        [],
    )


@pytest.mark.parametrize("base", ["../base", "../base/a.yaml"])
def test_a_base_outside_the_paths_is_a_gap(tmp_path, base):
    for name, text in {
        "base/a.yaml": OLD_INGRESS,
        "prod/kustomization.yaml": f"resources: ['{base}']",
        "prod/b.yaml": NEW_INGRESS,
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (gap,) = cli_json(*SCAN, "prod", "--require-complete", code=4)["coverage"]["gaps"]
    assert (base in gap["message"], "kustomize build prod" in gap["remedy"]) == (True, True)
    assert len(gaps_of(cli_json(*SCAN, "prod", "base", code=3))) == 0


@pytest.mark.parametrize("api", ["apiregistration.k8s.io/v1", "apps/v1/Deployment", "v1/Service"])
def test_a_chart_is_offered_all_that_the_target_serves(tmp_path, api):
    chart(tmp_path, gated(api, NEW_INGRESS + "{{ else }}" + OLD_INGRESS))
    cli(*SCAN, ".", env=with_helm())


def test_a_chart_that_takes_what_helm_always_offers_is_told_why_and_the_advice_works(tmp_path):
    budget = "apiVersion: policy/v1beta1\nkind: PodDisruptionBudget\n"
    budget += "{{ else }}\n" + budget.replace("v1beta1", "v1")
    chart(tmp_path, gated("policy/v1beta1", budget))
    (found,) = cli_json("scan", "-t1.25", ".", env=with_helm(), code=3)["findings"]
    assert "and so Argo CD" in found["advice"]
    chart(tmp_path, gated(found["advice"].split("or for ")[1].split()[0].rstrip("."), budget))
    cli("scan", "-t1.25", ".", env=with_helm())


@pytest.mark.parametrize(
    ("api", "target", "replacement"),
    [
        ("resource.k8s.io/v1alpha3/DeviceClass", "1.34", "resource.k8s.io/v1/DeviceClass"),
        ("apps/v1beta1/ReplicaSet", "1.16", "apps/v1/ReplicaSet"),
        (
            "snapshot.storage.k8s.io/v1beta1/VolumeSnapshot",
            "1.30",
            "snapshot.storage.k8s.io/v1/VolumeSnapshot",
        ),
        (
            "gateway.networking.x-k8s.io/v1alpha1/XListenerSet",
            "1.34",
            "gateway.networking.k8s.io/v1/ListenerSet",
        ),
    ],
)
def test_the_most_stable_replacement_is_advised(api, target, replacement):
    result = cli_json(
        "scan", "-t", target, "-", "--fail-on=never", input=json.dumps(custom(api, "a"))
    )
    assert result["findings"][0]["replacement"] == replacement


def test_nesting_by_aliases_or_by_brackets_is_told_the_true_limit(tmp_path):
    links = "".join(
        f"l{n + 1}: &l{n + 1} {{kind: List, items: [*l{n}]}} #{'.' * 99}\n" for n in range(1100)
    )
    old = "l0: &l0 {apiVersion: extensions/v1beta1, kind: Ingress}\n"
    (tmp_path / "a.yaml").write_text(f"{old}{links}kind: List\nitems: [*l1100]")
    (tmp_path / "deep.yaml").write_text(
        "apiVersion: extensions/v1beta1\nkind: A\nb: " + "[" * 100_000
    )
    result = cli_json(*SCAN, ".", code=3)
    assert gaps_of(result) == [
        f"{name}.yaml: nested deeper than 200 levels; flatten it" for name in ("a", "deep")
    ]


@pytest.mark.parametrize("text", ["", "# to do\n"])
def test_an_empty_policy_gets_a_warning(tmp_path, text):
    (tmp_path / "policy").write_text(text)
    flags = "-t1.32", "--config", tmp_path / "policy", "-"
    result = cli("scan", *flags, input="{apiVersion: v1, kind: Secret}")
    assert "is empty, so the defaults apply" in result.stderr


@pytest.mark.parametrize(
    "settings",
    [
        {"resources": ["https://git.test/base?ref=1", "github.com/a/b//c", "git@git.test:a/b"]},
        {"helmCharts": [{"name": "a", "repo": "https://charts.test"}]},
    ],
)
def test_a_remote_base_or_chart_is_a_note(tmp_path, settings):
    (tmp_path / "kustomization.yaml").write_text(json.dumps(settings))
    result = cli_json(*SCAN, ".")
    assert (result["outcome"], "`scan --charts`" in result["notes"][0]) == (
        "clear",
        True,
    )
    assert cli(*SCAN, ".").stdout.startswith(f"No API blocks 1.22 ({len(*settings.values())} chart")


def test_a_target_past_the_table_and_a_typo_in_removals_are_gaps(tmp_path):
    assert "ends at 1." in cli("scan", "-t1.52", "-", input=NEW_INGRESS, code=4).stdout
    secret = json.dumps(custom("external-secrets.io/v1beta1/ExternalSecret", "a"))
    for group, code in (("externalsecrets.io", 4), ("external-secrets.io", 3)):
        (tmp_path / "policy").write_text(f"removals: [{group}/v1beta1]")
        table = cli(*SCAN, "--config=policy", "-", input=secret, code=code).stdout
        assert ("Did you mean external-secrets.io?" in " ".join(table.split())) is (code == 4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("colon", [":", " :"])
def test_a_reference_is_found_however_it_is_saved(tmp_path, encoding, colon):
    target = {"apiVersion": "extensions/v1beta1", "kind": "Deployment", "name": "a"}
    scaler = custom("autoscaling/v1/HorizontalPodAutoscaler", "a", spec={"scaleTargetRef": target})
    (tmp_path / "a.json").write_text(json.dumps(scaler, separators=(",", colon)), encoding)
    assert places(cli_json(*SCAN, ".", code=3)) == [("a.json", 1, "a (a reference)")]
