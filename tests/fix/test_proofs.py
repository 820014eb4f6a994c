"""What holds an object back: a build that would change, a pointer, or a rule for its group."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from kube_discovery_proxy.fix import writing
from tests.support.clients import PROXY, cli, cli_json, kustomize_binary, run
from tests.support.manifests import OLD_INGRESS
from tests.support.repositories import (
    Repository,
    application,
    chart_files,
    helm_release,
    item,
    text_of,
)

pytestmark = pytest.mark.slow

FIX = "fix", "-t1.25", "--allow-group-change", "--write", "."
JOB = "batch/v1beta1/CronJob"
SUSPEND = json.dumps([{"op": "add", "path": "/spec/suspend", "value": True}])
PODS = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
DEPLOYMENT = item("extensions/v1beta1/Deployment", "a", spec={"template": PODS})


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Repository(tmp_path).write


def refusals(code=3, **options):
    return [c["refused"] for c in cli_json(*FIX, code=code, **options)["changes"] if c["refused"]]


def built():
    return run(kustomize_binary(), "build", "--enable-helm", ".").stdout


def target(name):
    return {
        "target": {"group": "batch", "version": "v1beta1", "kind": "CronJob", "name": name},
        "patch": SUSPEND,
    }


def test_a_target_does_not_leave_the_object_of_a_chart_that_stays(write):
    template = text_of(item(JOB, "web-api", spec={})).replace("batch/v1beta1", "{{ .Values.api }}")
    write(
        chart_files(
            "own",
            {"templates/a.yaml": template, "values.yaml": {"api": "batch/v1beta1"}},
            at="charts/own",
        )
    )
    settings = {
        "resources": ["a.yaml"],
        "helmCharts": [{"name": "own"}],
        "patches": [target("web-api")],
    }
    write({"a.yaml": item(JOB, "web", spec={}), "kustomization.yaml": settings})
    before = built()
    assert any("would also change spec.suspend of CronJob web-api" in why for why in refusals())
    assert built() == before


def test_a_target_that_may_be_for_a_remote_base_does_not_move(write):
    settings = {
        "resources": ["a.yaml", "https://git.test/a/b?ref=1"],
        "patches": [target("web-api")],
    }
    write({"a.yaml": item(JOB, "web", spec={}), "kustomization.yaml": settings})
    assert "give its target the exact name" in refusals()[0]
    write({"kustomization.yaml": settings | {"patches": [target("web")]}})
    assert refusals(code=0) == []


def test_a_patch_that_would_merge_where_it_replaced_holds_its_object(write):
    patch = item(
        "extensions/v1beta1/Deployment",
        "a",
        spec={"template": {"spec": {"containers": [{"name": "b"}]}}},
    )
    settings = {"resources": ["a.yaml", "job.yaml"], "patches": [{"path": "p.yaml"}]}
    write(
        {
            "a.yaml": DEPLOYMENT,
            "p.yaml": patch,
            "job.yaml": item(JOB, "job"),
            "kustomization.yaml": settings,
        }
    )
    before = built()
    assert "would also change spec.template.spec.containers" in refusals()[0]
    assert built() == before.replace("batch/v1beta1", "batch/v1")


def test_with_no_kustomize_only_what_no_patch_touches_is_converted(write):
    settings = {"resources": ["a.yaml", "b.yaml"], "patches": [target("patched")]}
    write(
        {
            "a.yaml": item(JOB, "patched", spec={}),
            "b.yaml": item(JOB, "other"),
            "kustomization.yaml": settings,
        }
    )
    assert "cannot run kustomize" in refusals(env={"PATH": "/nonexistent"})[0]
    assert ["v1beta1" in Path(name).read_text() for name in ("a.yaml", "b.yaml")] == [True, False]
    assert refusals(code=0) == []


def ignoring(*entries):
    own = application("a", {"path": "."})
    own["spec"]["ignoreDifferences"] = list(entries)
    return own


def project(*entries):
    return item(
        "argoproj.io/v1alpha1/AppProject", "a", spec={"namespaceResourceWhitelist": list(entries)}
    )


def settings(data):
    return item(
        "v1/ConfigMap",
        "argocd-cm",
        data={key: yaml.safe_dump(value) for key, value in data.items()},
    )


INGRESS = OLD_INGRESS.replace("extensions/", "networking.k8s.io/")
NETWORKING = {"group": "networking.k8s.io", "kind": "Ingress"}
OLD_POINTER = "/spec/backend/serviceName"
NEW_POINTER = "/spec/defaultBackend/service/name"
ANY_OLD = {"group": "extensions", "kind": "*"}
CUSTOMIZED = "resource.customizations.ignoreDifferences.networking.k8s.io_Ingress"


@pytest.mark.parametrize(
    ("manifest", "holding", "advised"),
    [
        (
            INGRESS,
            ignoring(NETWORKING | {"jsonPointers": [OLD_POINTER]}),
            ignoring(NETWORKING | {"jsonPointers": [OLD_POINTER, NEW_POINTER]}),
        ),
        (
            INGRESS,
            ignoring(
                {"group": "*", "kind": "*", "jqPathExpressions": [".spec.backend | .serviceName"]}
            ),
            ignoring(
                {
                    "group": "*",
                    "kind": "*",
                    "jqPathExpressions": [".spec.backend", ".spec.defaultBackend"],
                }
            ),
        ),
        (
            INGRESS,
            settings({CUSTOMIZED: {"jsonPointers": [OLD_POINTER]}}),
            settings({CUSTOMIZED: {"jsonPointers": [OLD_POINTER, NEW_POINTER]}}),
        ),
        (
            INGRESS,
            helm_release(
                "a",
                driftDetection={
                    "ignore": [{"paths": [OLD_POINTER], "target": {"kind": "Ingress"}}]
                },
            ),
            helm_release(
                "a",
                driftDetection={
                    "ignore": [{"paths": [OLD_POINTER], "target": {"kind": "Service"}}]
                },
            ),
        ),
        (DEPLOYMENT, project(ANY_OLD), project(ANY_OLD, {"group": "apps", "kind": "*"})),
        (
            DEPLOYMENT,
            settings({"resource.inclusions": [{"apiGroups": ["extensions"], "kinds": ["*"]}]}),
            settings(
                {"resource.inclusions": [{"apiGroups": ["extensions", "apps"], "kinds": ["*"]}]}
            ),
        ),
    ],
)
def test_a_pointer_or_a_rule_holds_its_object_until_it_takes_the_new_form_too(
    write, manifest, holding, advised
):
    write({"a.yaml": manifest, "rule.yaml": holding})
    (why,) = refusals()
    assert (why.startswith("rule.yaml:"), Path("a.yaml").read_text()) == (True, text_of(manifest))
    write({"rule.yaml": advised})
    assert refusals(code=0) == []


def test_a_role_and_a_pointer_to_what_stays_hold_nothing(write):
    role = item(
        "rbac.authorization.k8s.io/v1/Role",
        "a",
        rules=[{"apiGroups": ["extensions"], "resources": ["*"], "verbs": ["get"]}],
    )
    pointer = ignoring(NETWORKING | {"jsonPointers": ["/spec/tls"]})
    write({"a.yaml": (DEPLOYMENT, yaml.safe_load(INGRESS)), "rules.yaml": (role, pointer)})
    assert refusals(code=0) == []


def test_a_schema_line_in_a_value_stays_and_an_alias_keeps_its_meaning(write):
    line = "# yaml-language-server: $schema=https://schemas.test/cronjob_v1beta1.json\n"
    holder = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  a: |\n    {line}"
    write({"a.yaml": f"{line}{text_of(item(JOB, 'a'))}---\n{holder}"})
    aliased = "spec: {backend: &b {serviceName: a, servicePort: 80, at: 12:30, is: y}}\nkept: *b\n"
    write({"b.yaml": text_of(item("networking.k8s.io/v1beta1/Ingress", "b")) + aliased})
    cli(*FIX)
    assert Path("a.yaml").read_text().startswith(line.replace("v1beta1", "v1"))
    assert Path("a.yaml").read_text().endswith(holder)
    assert 'at: "12:30", is: true' in Path("b.yaml").read_text().partition("kept")[2]


def test_each_object_of_a_template_is_edited_at_its_own_line(write):
    first = text_of(item(JOB, "one", spec={}))
    second = text_of(item(JOB, "two")) + 'spec: {a: "{{ printf "{{ .host }}" }}"}'
    write(chart_files("shop", {"templates/a.yaml": f"{first}---\n{second}"}))
    assert [(c["line"], c["refused"]) for c in cli_json(*FIX)["changes"]] == [(1, ""), (7, "")]


def test_a_second_run_in_the_work_tree_waits_for_the_first(write, tmp_path):
    write({"b/a.yaml": item(JOB, "a")})
    with writing.turn_in([tmp_path], pytest.fail, write=True):
        second = subprocess.Popen([PROXY, *FIX[:-1], "b"], stderr=subprocess.PIPE, text=True)
        assert second.stderr.readline().startswith("Waiting for another run")
        assert "v1beta1" in Path("b/a.yaml").read_text()
    assert second.communicate()[1].startswith("Fixed 1 object")
