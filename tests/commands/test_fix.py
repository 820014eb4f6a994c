import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.support.clients import (
    PROXY,
    chart,
    cli,
    cli_json,
    helm_binary,
    kustomize_binary,
    run,
    with_helm,
)
from tests.support.manifests import NEW_INGRESS, OLD_INGRESS
from tests.support.old_manifests import PODS, old

ALLOW = "--allow-group-change"
PLAIN_FIX = ("fix", "-t1.25")
FIX = (*PLAIN_FIX, ALLOW)
SCAN = ("scan", "-t1.25")
IGNORE = "# kube-discovery-proxy: ignore"
PSP = "apiVersion: policy/v1beta1\nkind: PodSecurityPolicy\nmetadata: {name: p}\n"
RULES = "spec: {rules: [{host: a, http: {paths: [{backend: {serviceName: a, servicePort: 80}}]}}]}"
INGRESS = old("extensions/v1beta1/Ingress", RULES)
DEPLOYMENT = old("extensions/v1beta1/Deployment", f"spec: {{{PODS}}}")
TARGET = {"group": "extensions", "version": "v1beta1", "kind": "Ingress", "name": "a"}
BACKEND = "/spec/rules/0/http/paths/0/backend"


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def write(files):
        for name, content in files.items():
            path = tmp_path / "work" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            content = content if isinstance(content, str | bytes) else yaml.safe_dump(content)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    return write


def places(result):
    return [place for each in result["findings"] for place in each["places"]]


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def said(result):
    return " ".join(result.stderr.split())


def test_git_applies_the_diff_and_write_does_the_same_and_only_once(write):
    files = {
        "plain.yaml": OLD_INGRESS.rstrip(),
        'a b/caf\xe9 "x".yml': f"# caf\xe9 \U0001f600{OLD_INGRESS}".replace("\n", "\r\n").encode(
            "utf-8-sig"
        ),
        "wide.yaml": f"\ufeff{OLD_INGRESS}".encode("utf-16-be"),
        "a.json": json.dumps({"note": "\U0001f600"} | yaml.safe_load(OLD_INGRESS), indent=4),
    }
    write(files)
    before = contents()
    with Path("../diff").open("wb") as diff:
        assert (
            subprocess.run([PROXY, *FIX, "."], stdout=diff, stderr=subprocess.DEVNULL).returncode
            == 3
        )
    assert contents() == before
    run("git", "apply", "../diff")
    patched = contents()
    write(files)
    Path("plain.yaml").chmod(0o750)
    assert cli(*FIX, "--write", ".").stdout == ""
    assert contents() == patched
    assert Path("plain.yaml").stat().st_mode & 0o777 == 0o750
    assert Path("wide.yaml").read_bytes() == f"\ufeff{NEW_INGRESS}".encode("utf-16-be")
    assert json.loads(patched["a.json"]) == {"note": "\U0001f600"} | yaml.safe_load(NEW_INGRESS)
    assert (cli(*FIX, ".").stdout, contents()) == ("", patched)


def test_a_pipe_gets_all_of_its_text_back_and_a_refusal_its_place():
    result = cli(*FIX, "-", input=f"{OLD_INGRESS}---\n{PSP}", code=3)
    assert result.stdout == f"{NEW_INGRESS}---\n{PSP}"
    assert "Refused 1: 1.25 serves nothing that replaces it. - stdin:7 p (" in said(result)
    assert cli(*FIX, "-", input=NEW_INGRESS).stdout == NEW_INGRESS
    cli(*FIX, "-", input="", code=1)


def test_a_file_that_fails_stays_whole_and_no_link_leads_out(write):
    write({"../out.yaml": OLD_INGRESS, "good.yaml": OLD_INGRESS})
    write({"cut.yaml": f"{OLD_INGRESS}---\n[".replace("shop", "cut")})
    write({"shouting.yaml": OLD_INGRESS.replace("apiVersion", "APIVERSION")})
    Path("link.yaml").symlink_to("../out.yaml")
    before = contents()
    result = said(cli(*FIX, "--write", ".", code=3))
    assert contents() == before | {"good.yaml": NEW_INGRESS.encode()}
    assert "refused 3" in result
    assert "leads out of the paths" in result


def test_references_and_the_objects_of_a_template_are_found_and_moved(write):
    target = "scaleTargetRef: {apiVersion: extensions/v1beta1, kind: Deployment, name: a}"
    template = old("template.openshift.io/v1/Template", "") | {"objects": [INGRESS]}
    write(
        {
            "hpa.yaml": old("autoscaling/v1/HorizontalPodAutoscaler", f"spec: {{{target}}}"),
            "t.yaml": template,
        }
    )
    assert [place["object"] for place in places(cli_json(*SCAN, ".", code=3))] == [
        "a (a reference)",
        "a",
    ]
    cli(*FIX, "--write", ".")
    cli(*SCAN, ".")
    assert "apiVersion: apps/v1\n" in Path("hpa.yaml").read_text()


def test_what_is_ignored_is_counted_and_left(write):
    item = f"- {json.dumps(INGRESS)}\n"
    items = f"kind: List\napiVersion: v1\nitems:\n{item}{IGNORE}\n{item}"
    marked = f"{IGNORE}{OLD_INGRESS}---{OLD_INGRESS}---\n{PSP.rstrip()}  {IGNORE}"
    write({"a.yaml": marked, "list.yaml": items, "vendor/a/b.yaml": PSP, "c.old.yaml": PSP})
    flags = ".", "--ignore=vendor/**", "--ignore=*.old.yaml"
    result = cli_json(*SCAN, *flags, code=3)
    assert [(each["file"], each["line"]) for each in places(result)] == [
        ("a.yaml", 7),
        ("list.yaml", 4),
    ]
    assert (result["coverage"]["ignored_paths"], result["coverage"]["ignored_objects"]) == (2, 3)
    assert "Ignored on request: 2 paths and 3 objects." in said(cli(*FIX, "--write", *flags))
    assert Path("a.yaml").read_text() == marked.replace(f"---{OLD_INGRESS}", f"---{NEW_INGRESS}")
    cli(*SCAN, *flags, "--require-complete")


def built(folder):
    return run(kustomize_binary(), "build", folder).stdout


def operations(*steps):
    return yaml.safe_dump(
        [{"op": "replace", "path": path, "value": value} for path, value in steps]
    )


MOVED = {
    "target": {"patches": [{"target": TARGET, "patch": operations(("/spec/rules/0/host", "b"))}]},
    "operations": {"patchesJson6902": [{"target": TARGET, "path": "operations.yaml"}]},
    "merge": {"patchesStrategicMerge": ["merge.yaml"]},
    "inline": {
        "patches": [
            {
                "patch": yaml.safe_dump(
                    old("extensions/v1beta1/Ingress", RULES.replace("80", "http"))
                )
            }
        ]
    },
    "variable": {
        "vars": [
            {
                "name": "A",
                "objref": {"apiVersion": "extensions/v1beta1", "kind": "Ingress", "name": "a"},
            }
        ]
    },
}


@pytest.fixture
def overlay(write):
    def overlay(settings, base=None):
        merge = [
            old("extensions/v1beta1/Deployment", "spec: {replicas: 3}"),
            old("extensions/v1beta1/Ingress", RULES.replace("80", "81")),
        ]
        write(
            {
                "base/kustomization.yaml": {"resources": ["i.yaml", "d.yaml"]} | (base or {}),
                "base/i.yaml": INGRESS,
                "base/d.yaml": DEPLOYMENT,
                "prod/kustomization.yaml": {"resources": ["../base"]} | settings,
            }
        )
        steps = operations((f"{BACKEND}/serviceName", "b"), (f"{BACKEND}/servicePort", "http"))
        files = {"merge.yaml": yaml.safe_dump_all(merge), "operations.yaml": steps}
        write({f"prod/{name}": text for name, text in files.items() if name in str(settings)})

    return overlay


@pytest.mark.parametrize("how", [*MOVED, "labels"])
def test_an_overlay_builds_the_converted_objects_afterwards(overlay, how):
    overlay(MOVED.get(how, {}), {"commonLabels": {"team": "a"}} if how == "labels" else None)
    meant = cli(*FIX, "-", input=built("prod")).stdout
    cli(*FIX, "--write", ".")
    assert list(yaml.safe_load_all(built("prod"))) == list(yaml.safe_load_all(meant))
    cli(*SCAN, ".")


@pytest.mark.parametrize(
    ("settings", "paths", "stays", "reason"),
    [
        (
            {"patches": [{"target": TARGET, "patch": operations(("/spec/rules", []))}]},
            ".",
            "i",
            "touches spec.rules",
        ),
        (MOVED["target"], "base", "i", "not among the paths"),
        ({"commonLabels": {"team": "a"}}, ".", "d", "adds labels to its selector"),
        (
            {
                "patches": [
                    {
                        "target": {"kind": "Deployment"},
                        "patch": operations(("/spec/template/metadata/labels/app", "b")),
                    }
                ]
            },
            ".",
            "d",
            "touches spec.template",
        ),
    ],
)
def test_an_object_stays_with_a_patch_that_cannot_move(overlay, settings, paths, stays, reason):
    overlay(settings)
    Path(".git").mkdir()
    before = contents()
    assert reason in said(cli(*FIX, "--write", paths, code=3))
    (changed,) = (name for name, content in contents().items() if before[name] != content)
    assert changed != f"base/{stays}.yaml"


@pytest.mark.parametrize("ignored", ["a", "b"])
@pytest.mark.parametrize(
    ("patch", "entry"),
    [
        (INGRESS, {}),
        ([{"op": "replace", "path": f"{BACKEND}/serviceName", "value": "b"}], {"target": TARGET}),
    ],
)
def test_a_patch_that_two_overlays_share_moves_for_both_or_neither(write, patch, entry, ignored):
    settings = {"resources": ["i.yaml"], "patches": [{"path": "../patch.yaml"} | entry]}
    write({"patch.yaml": patch})
    for name in "ab":
        text = f"{IGNORE}\n" * (name == ignored) + yaml.safe_dump(INGRESS)
        write({f"{name}/kustomization.yaml": settings, f"{name}/i.yaml": text})
    before = contents()
    assert "which cannot move" in said(cli(*FIX, "--write", ".", code=3))
    assert contents() == before


def test_a_patch_of_fluxs_moves_with_its_object(write):
    flux = old("kustomize.toolkit.fluxcd.io/v1/Kustomization", "") | {"spec": MOVED["target"]}
    write({"flux.yaml": flux, "apps/i.yaml": INGRESS})
    assert "not among the paths" in said(cli(*FIX, "--write", "flux.yaml", code=3))
    cli(*FIX, "--write", ".")
    target = yaml.safe_load(Path("flux.yaml").read_text())["spec"]["patches"][0]["target"]
    assert target == TARGET | {"group": "networking.k8s.io", "version": "v1"}


TEMPLATE = """\
{{- if .Values.enabled -}}
{{- $name := .Release.Name -}}
apiVersion: extensions/v1beta1
kind: Ingress
metadata:
  name: {{ $name }}
spec:
  rules:
  {{- range .Values.hosts }}
    - host: {{ . | quote }}
      http:
        paths:
          - path: /
            backend:
              serviceName: {{ $name }}
              servicePort: {{ $.Values.port }}
  {{- end }}
{{- end }}
"""


@pytest.mark.parametrize(
    ("template", "port", "reason"),
    [
        (TEMPLATE, 80, ""),
        (TEMPLATE, "http", ""),
        (
            TEMPLATE.replace("extensions/v1beta1", '{{ print "extensions/v1beta1" }}'),
            80,
            "computes its apiVersion",
        ),
        (
            TEMPLATE.replace(
                "paths:", "paths:\n{{ with $.Values.more }}\n{{ toYaml . | indent 10 }}\n{{ end }}"
            ),
            80,
            "old shape",
        ),
        (TEMPLATE.replace("- path: /", "- {{ `pathType` }}: Exact"), 80, "does not render just"),
    ],
    ids=lambda value: "",
)
def test_a_template_is_edited_only_where_a_render_proves_it(write, template, port, reason):
    chart(Path("shop"), template)
    write({"shop/values.yaml": {"enabled": True, "hosts": ["a", "b"], "port": port}})
    meant = cli(*FIX, "-", input=run(helm_binary(), "template", "shop").stdout).stdout
    result = said(cli(*PLAIN_FIX, "--write", "shop", env=with_helm(), code=3))
    assert (reason or "migrate releases -t 1.22 --write") in result
    assert Path("shop/templates/all.yaml").read_text() == template
    cli(*FIX, "--write", "shop", env=with_helm(), code=3 if reason else 0)
    if reason:
        assert Path("shop/templates/all.yaml").read_text() == template
    else:
        assert yaml.safe_load(run(helm_binary(), "template", "shop").stdout) == yaml.safe_load(
            meant
        )


BUDGET = """\
{{- if .Values.enabled }}
apiVersion: policy/v1beta1
kind: PodDisruptionBudget
metadata: {name: a}
spec:
  minAvailable: 1
  selector:
    matchLabels:
      {{- include "labels" . | nindent 6 }}
{{- end }}
"""


@pytest.mark.parametrize(
    ("template", "labels", "is_fixed"),
    [
        (BUDGET, "app: a", True),
        (BUDGET.replace("      {{- include", "{{ include").replace("nin", "in"), "app: a", True),
        # In v1 an empty selector matches every pod, and other values may leave this one empty.
        (BUDGET, "", False),
        (BUDGET.replace('include "labels" .', "toYaml .Values.labels"), "", False),
    ],
    ids=["nindent", "indent", "empty", "from values"],
)
def test_a_budget_keeps_the_selector_that_a_helper_fills(write, template, labels, is_fixed):
    chart(Path("shop"), template)
    write({"shop/values.yaml": {"enabled": True, "labels": {"app": "a"}}})
    write({"shop/templates/_helpers.tpl": '{{ define "labels" }}' + labels + "{{ end }}"})
    cli("fix", "-t", "1.25", "--write", "shop", env=with_helm(), code=0 if is_fixed else 3)
    meant = template.replace("v1beta1", "v1") if is_fixed else template
    assert Path("shop/templates/all.yaml").read_text() == meant


def test_a_template_that_is_switched_off_is_fixed_once_values_switch_it_on(write):
    chart(Path("shop"), BUDGET)
    write({"shop/templates/_helpers.tpl": '{{ define "labels" }}app: a{{ end }}'})
    command = "fix", "-t", "1.25", "--write", "shop"
    assert "a values file that switches it on" in said(cli(*command, env=with_helm(), code=3))
    write({"shop/values-all.yaml": {"enabled": True}})
    cli(*command, env=with_helm())
    assert Path("shop/templates/all.yaml").read_text() == BUDGET.replace("v1beta1", "v1")


def test_with_no_render_no_template_is_edited(write):
    chart(Path("shop"), OLD_INGRESS)
    write({"jinja.yaml": OLD_INGRESS.replace("80", "{{ port }} ")})
    write({"variable.yaml": OLD_INGRESS.replace("80", "'${PORT}'")})
    before = contents()
    for path in (".", "shop/templates"):
        cli(*FIX, "--write", path, env={"PATH": "/nonexistent"}, code=3)
    assert contents() == before


def test_in_markdown_a_name_is_never_markup(write):
    name = "<img src=x> [a](http://b.test) @team #1 *b* `c` | \n# d www.e.test"
    write({"__a__.yaml": INGRESS | {"metadata": {"name": name}}})
    text = cli(*SCAN, ".", "-omarkdown", code=3).stdout
    assert text.startswith("## Blocked: 1 thing to fix for 1.25.")
    inline = [each for token in MarkdownIt().parse(text) for each in token.children or ()]
    assert {each.type for each in inline} == {"text", "code_inline"}
    assert not set("@#<[*|_") & set("".join(each.content for each in inline if each.type == "text"))
    assert name.replace("\n", "\\n") in "".join(each.content for each in inline)


@pytest.mark.parametrize(
    ("spec", "refused", "why"),
    [
        ({"path": "./prod"}, {"base/i.yaml"}, "Flux would delete it"),
        ({"path": "other"}, {"base/i.yaml", "other/i.yaml"}, "Flux would delete it"),
        (
            {"path": "other", "components": ["../part"]},
            {"base/i.yaml", "other/i.yaml"},
            "refused 2",
        ),
        ({"path": "./in/another/repository"}, {"base/i.yaml"}, "nothing here shows who applies it"),
        ({"path": "./prod", "prune": False}, set(), "refused 0"),
    ],
)
def test_what_flux_may_prune_keeps_its_group_until_that_is_allowed(write, spec, refused, why):
    flux = old("kustomize.toolkit.fluxcd.io/v1/Kustomization", "") | {
        "spec": {"prune": True} | spec
    }
    by_argo_cd = old("argoproj.io/v1alpha1/Application", "spec: {source: {path: other}}")
    write({"clusters/a.yaml": flux, "prod/kustomization.yaml": {"resources": ["../base/i.yaml"]}})
    write({"part/kustomization.yaml": {"kind": "Component", "resources": ["../base/i.yaml"]}})
    write({"base/i.yaml": OLD_INGRESS, "other/i.yaml": OLD_INGRESS.replace("shop", "b")})
    write({"apps/other.yaml": by_argo_cd, ".git/HEAD": ""})
    result = said(cli(*PLAIN_FIX, "--write", "base", "other", code=3 if refused else 0))
    assert why in result
    assert ("prune=disabled in Git" in result) is bool(refused)
    assert ("nothing here shows" in result) is (spec == {"path": "other"} or "another" in str(spec))
    assert {name for name, text in contents().items() if b"extensions/" in text} == refused
    cli(*FIX, "--write", ".")
    cli(*SCAN, ".")


def test_a_file_that_sops_has_signed_is_left_as_it_is(write):
    write({"a.yaml": f"{OLD_INGRESS}sops: {{mac: 'ENC[AES256_GCM,data:AAAA]'}}\n"})
    before = contents()
    assert "SOPS has signed" in said(cli(*FIX, "--write", ".", code=3))
    assert contents() == before


# It runs the command, and does something at the nth call of a function of `os`.
MEDDLER = """
import errno, os, signal, sys
from kube_discovery_proxy.commands.cli import main
name, left, what = sys.argv.pop(1), [int(sys.argv.pop(1))], sys.argv.pop(1)
def meddled(*args, real=getattr(os, name), **options):
    left[0] -= 1
    if left[0] == 0:
        exec(what)
    return real(*args, **options)
setattr(os, name, meddled)
main()
"""
SUSPEND = {"group": "batch", "version": "v1beta1", "kind": "CronJob", "name": "a"}


@pytest.fixture
def suspended(write):
    """A job that its overlay suspends. Gives a function that runs `fix --write` with a meddler."""
    patch = yaml.safe_dump([{"op": "add", "path": "/spec/suspend", "value": True}])
    settings = {"resources": ["../base"], "patches": [{"target": SUSPEND, "patch": patch}]}
    write({"base/job.yaml": old("batch/v1beta1/CronJob", "spec: {schedule: '@daily'}")})
    write(
        {
            "base/kustomization.yaml": {"resources": ["job.yaml"]},
            "prod/kustomization.yaml": settings,
        }
    )
    return lambda *meddling, code: run(
        sys.executable, "-c", MEDDLER, *meddling, *FIX, "--write", ".", code=code
    )


def is_converted_and_suspended():
    job = yaml.safe_load(built("prod"))
    return (job["apiVersion"], job["spec"].get("suspend"), len(contents())) == ("batch/v1", True, 3)


@pytest.mark.parametrize(
    ("function", "call"),
    [("fsync", 1), ("fsync", 2), ("replace", 1), ("replace", 2), ("replace", 3)],
)
def test_a_full_disk_changes_nothing_and_a_signal_or_a_kill_leaves_no_half(
    suspended, function, call
):
    before = contents()
    full = suspended(function, call, "raise OSError(errno.ENOSPC, 'No space left')", code=1)
    assert ("No space left; no file was changed" in full.stderr, contents()) == (True, before)

    stopped = suspended(function, call, "signal.raise_signal(signal.SIGINT)", code=130)
    assert ("Interrupted" in stopped.stderr, is_converted_and_suspended()) == (True, True)

    for name, content in before.items():
        Path(name).write_bytes(content)
    suspended(function, call, "signal.raise_signal(signal.SIGKILL)", code=-9)
    if function == "replace" and call > 1:
        assert "killed halfway" in cli(*FIX, ".", code=1).stderr
    cli(*FIX, "--write", ".")
    assert is_converted_and_suspended()


@pytest.mark.parametrize(("function", "call"), [("fsync", 1), ("replace", 2)])
def test_an_edit_that_is_saved_meanwhile_is_kept(suspended, function, call):
    before = contents()
    edit = "with open('prod/kustomization.yaml', 'a') as file: file.write('# mine')"
    assert "edited meanwhile" in suspended(function, call, edit, code=1).stderr
    before["prod/kustomization.yaml"] += b"# mine"
    assert contents() == before


def test_a_read_only_folder_holds_back_what_is_tied_to_it(suspended, write):
    write({"free.yaml": OLD_INGRESS})
    before = contents()
    read_only = "os.access = lambda path, mode: 'prod' not in str(path)"
    assert "read-only" in said(suspended("scandir", 1, read_only, code=3))
    assert contents() == before | {"free.yaml": NEW_INGRESS.encode()}


def test_a_file_keeps_its_owner(write):
    write({"a.yaml": OLD_INGRESS})
    owner = (12345, 23456) if os.geteuid() == 0 else (os.geteuid(), os.getgroups()[-1])
    os.chown("a.yaml", *owner)
    cli(*FIX, "--write", ".")
    assert (Path("a.yaml").stat().st_uid, Path("a.yaml").stat().st_gid) == owner


def test_a_full_disk_behind_stdout_is_an_error(write):
    write({"a.yaml": OLD_INGRESS})
    assert (
        "No space left"
        in run("sh", "-c", f"{PROXY} fix -t1.25 {ALLOW} . > /dev/full", code=1).stderr
    )


def test_the_json_has_each_change_and_each_refusal_in_place_of_the_diff(write):
    write({"a.yaml": OLD_INGRESS, "b.yaml": PSP})
    result = cli_json(*FIX, ".", code=3)
    assert (result["outcome"], result["written"]) == ("blocked", False)
    assert [(c["file"], c["replacement"], bool(c["refused"])) for c in result["changes"]] == [
        ("a.yaml", "networking.k8s.io/v1/Ingress", False),
        ("b.yaml", "", True),
    ]
    assert [f["api"] for f in cli_json(*FIX, ".", "--write", code=3)["findings"]] == [
        "policy/v1beta1/PodSecurityPolicy"
    ]
    assert "cannot go with -o json" in cli(*FIX, "-", "-ojson", input="", code=1).stderr
