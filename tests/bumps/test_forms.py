"""`scan --base` finds a bump in each form in which a repository pins a release."""

import json
from contextlib import ExitStack

import pytest

from tests.support.clients import cli, cli_json
from tests.support.planning import gaps_of
from tests.support.registry import registry
from tests.support.repositories import (
    Repository,
    application,
    chart_files,
    flux_build,
    flux_source,
    helm_release,
    item,
    packed,
)
from tests.support.vendor import WIDGETS, widget_chart, widget_crd

pytestmark = pytest.mark.slow

ON = {"crds": True}
OBJECT = {"apps/widget.yaml": item("shop.test/v1beta1/Widget", "a", spec={"size": 1})}
FORMS = {}


def form(make):
    FORMS[make.__name__] = make
    return make


def source(at, number):
    return {
        "repoURL": at.url,
        "chart": "widgets",
        "targetRevision": number,
        "helm": {"valuesObject": ON},
    }


def application_set(generator, spec, **more):
    template = {"metadata": {"name": "widgets"}, "spec": application("", spec)["spec"]}
    whole = {"generators": [generator], "template": template, **more}
    return item("argoproj.io/v1alpha1/ApplicationSet", "widgets", spec=whole)


@form
def an_application(at, number):
    return {"app.yaml": application("widgets", source(at, number))}


@form
def an_application_with_a_ref(at, number):
    chart = source(at, number) | {"helm": {"valueFiles": ["$own/env/*.yaml"]}}
    own = {"repoURL": "https://git.test/own", "ref": "own"}
    return {"app.yaml": application("widgets", chart, own), "env/a.yaml": ON}


@form
def an_application_in_a_patch(at, number):
    operation = [{"op": "replace", "path": "/spec/source/targetRevision", "value": number}]
    patch = {"target": {"kind": "Application"}, "patch": json.dumps(operation)}
    return {
        "base/app.yaml": application("widgets", source(at, "0.0.1")),
        "base/kustomization.yaml": {"resources": ["app.yaml"]},
        "prod/kustomization.yaml": {"resources": ["../base"], "patches": [patch]},
    }


@form
def an_app_of_apps(at, number):
    template = json.dumps(application("widgets", source(at, "{{ .Values.pin }}")))
    return chart_files(
        "root", {"templates/a.yaml": template, "values.yaml": {"pin": number}}, at="root"
    )


@form
def a_list_generator(at, number):
    generator = {"list": {"elements": [{"pin": number}]}}
    return {"set.yaml": application_set(generator, source(at, "{{pin}}"))}


@form
def a_matrix_of_clusters_and_files(at, number):
    files = {"git": {"repoURL": "https://git.test/own", "files": [{"path": "envs/*.json"}]}}
    generator = {"matrix": {"generators": [{"clusters": {}}, files]}}
    pinned = source(at, '{{ .chart.pin | default "0" }}')
    return {
        "set.yaml": application_set(generator, pinned, goTemplate=True),
        "envs/prod.json": json.dumps({"chart": {"pin": number}}),
    }


@form
def a_cluster_secret(at, number):
    secret = item("v1/Secret", "prod", stringData={"name": "prod", "server": "https://prod.test"})
    secret["metadata"]["labels"] = {"argocd.argoproj.io/secret-type": "cluster", "pin": number}
    generator = {
        "clusters": {"selector": {"matchExpressions": [{"key": "pin", "operator": "Exists"}]}}
    }
    return {
        "set.yaml": application_set(generator, source(at, "{{metadata.labels.pin}}")),
        "prod.yaml": secret,
    }


@form
def a_dependency(at, number):
    dependency = {"name": "widgets", "version": number, "repository": at.url}
    return chart_files("own", {"values.yaml": {"widgets": ON}}, at="own", dependencies=[dependency])


@form
def a_dependency_under_a_directory_generator(at, number):
    generator = {"git": {"repoURL": "https://git.test/own", "directories": [{"path": "o*"}]}}
    own = {
        "repoURL": "https://git.test/own",
        "path": "{{path}}",
        "helm": {"valuesObject": {"widgets": ON}},
    }
    return a_dependency(at, number) | {
        "own/values.yaml": {},
        "set.yaml": application_set(generator, own),
    }


@form
def a_helm_release(at, number):
    return {
        "sources/vendor.yaml": flux_source("HelmRepository", "vendor", at.url),
        "release.yaml": helm_release("widgets", "widgets", number, values=ON),
    }


@form
def a_helm_release_in_a_patch_with_generated_values(at, number):
    patch = helm_release("widgets", "widgets", number)
    values = [{"kind": "ConfigMap", "name": "values"}]
    generator = {"name": "values", "namespace": "default", "files": ["values.yaml=on.txt"]}
    naming = {
        "kind": "ConfigMap",
        "fieldSpecs": [{"kind": "HelmRelease", "path": "spec/valuesFrom/name"}],
    }
    base = {
        "resources": ["release.yaml"],
        "configMapGenerator": [generator],
        "configurations": ["names.yaml"],
    }
    return {
        "clusters/prod/all.yaml": (
            flux_build("apps", "./prod"),
            flux_build("sources", "./sources"),
        ),
        "sources/vendor.yaml": flux_source("HelmRepository", "vendor", at.url),
        "base/release.yaml": helm_release("widgets", "widgets", "0.0.1", valuesFrom=values),
        "base/kustomization.yaml": base,
        "base/names.yaml": {"nameReference": [naming]},
        "base/on.txt": ON,
        "prod/kustomization.yaml": {"resources": ["../base"], "patches": [{"path": "pin.yaml"}]},
        "prod/pin.yaml": patch,
    }


@form
def a_switch_of_the_base(at, number):
    bases = {f"{n}/all.yaml": tuple(a_helm_release(at, n).values()) for n in WIDGETS}
    bases |= {f"{n}/kustomization.yaml": {"resources": ["all.yaml"]} for n in WIDGETS}
    return bases | {"prod/kustomization.yaml": {"resources": [f"../{number}"]}}


@form
def a_substituted_variable(at, number):
    substitution = {"substituteFrom": [{"kind": "ConfigMap", "name": "pins"}]}
    files = {f"infra/{name}": content for name, content in a_helm_release(at, "${PIN:=0}").items()}
    return files | {
        "clusters/prod/infra.yaml": flux_build("infra", "./infra", postBuild=substitution),
        "clusters/prod/pins.yaml": item("v1/ConfigMap", "pins", data={"PIN": number}),
    }


@form
def an_oci_repository(at, number):
    archive = packed("widgets", number, widget_chart(number))
    host, _ = at.stack.enter_context(registry("widgets", number, archive))
    return {
        "source.yaml": flux_source("OCIRepository", "own", f"oci://{host}/widgets", tag=number),
        "release.yaml": helm_release(
            "w", chartRef={"kind": "OCIRepository", "name": "own"}, values=ON
        ),
    }


@form
def helm_charts(at, number):
    chart = {"name": "widgets", "repo": at.url, "version": number, "valuesInline": ON}
    return {"infra/kustomization.yaml": {"helmCharts": [chart]}}


@form
def the_inflation_generator(at, number):
    chart = {"name": "widgets", "repo": at.url, "version": number, "valuesFile": "on.yaml"}
    return {
        "infra/kustomization.yaml": {"generators": ["chart.yaml"]},
        "infra/chart.yaml": item("builtin/HelmChartInflationGenerator", "a") | chart,
        "infra/on.yaml": ON,
    }


@form
def a_download(at, number):
    return {"infra/kustomization.yaml": {"resources": [f"{at.url}/widgets/{number}/crds.yaml"]}}


@form
def a_git_base(at, number):
    return {"infra/kustomization.yaml": {"resources": [f"{at.git}//config?ref={number}"]}}


@form
def a_git_repository_of_fluxs(at, number):
    own = flux_source("GitRepository", "vendor", at.git, tag=number)
    return {"all.yaml": (own, flux_build("crds", "./config", source="vendor"))}


@form
def an_application_of_the_vendors_git(at, number):
    own = {"repoURL": at.git, "targetRevision": number, "path": "config"}
    return {"app.yaml": application("widgets", own)}


@form
def vendored_files(at, number):
    crd = widget_crd(number)
    crd["metadata"]["labels"] = {"app.kubernetes.io/version": number}
    return {"vendor/crds.yaml": crd}


@pytest.fixture(scope="module")
def vendors_git(tmp_path_factory):
    own = Repository(tmp_path_factory.mktemp("vendor") / "widgets")
    for number in WIDGETS:
        listing = {"resources": ["crd.yaml"]}
        own.commit(
            {"config/crd.yaml": widget_crd(number), "config/kustomization.yaml": listing}, number
        )
    return own.url


@pytest.mark.parametrize("name", FORMS)
def test_a_breaking_bump_is_refused_and_a_harmless_one_is_not(
    repository, vendor, vendors_git, name
):
    with ExitStack() as vendor.stack:
        vendor.git = vendors_git
        repository.commit(FORMS[name](vendor, "1.0.0") | OBJECT)
        repository.write(FORMS[name](vendor, "2.0.0"))
        result = cli_json("scan", "--base=main", code=3)
        repository.write(FORMS[name](vendor, "1.1.0"))
        comment = cli("scan", "--base=main", "-omarkdown").stdout

    (upgrade,) = result["upgrades"]
    assert (upgrade["from"], upgrade["to"], upgrade["crds"]) == (
        "1.0.0",
        "2.0.0",
        ["widgets.shop.test"],
    )
    (finding,) = result["findings"]
    assert finding["places"] == [{"file": "apps/widget.yaml", "line": 1, "object": "a"}]
    assert (finding["api"], gaps_of(result)) == ("shop.test/v1beta1/Widget", [])
    assert (comment.count("\n"), "1.0.0 to 1.1.0 would change 1 CRD" in comment) == (1, True)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("app.jsonnet", lambda number: f"{{ targetRevision: '{number}' }}"),
        ("helmfile.yaml", lambda number: {"releases": [{"chart": "a/b", "version": number}]}),
        ("main.tf", lambda number: f'resource "helm_release" "a" {{\n version = "{number}"\n}}'),
        (
            "olm.yaml",
            lambda n: item("operators.coreos.com/v1alpha1/Subscription", "a", spec={"channel": n}),
        ),
        (
            "a.yaml",
            lambda n: application(
                "a", {"repoURL": "https://git.test/a", "targetRevision": n, "plugin": {}}
            ),
        ),
        (
            "a.yaml",
            lambda n: application_set({"scmProvider": {}}, {"chart": "a", "targetRevision": n}),
        ),
        (
            "a.yaml",
            lambda n: application_set({"clusters": {}}, {"chart": n, "targetRevision": "{{name}}"}),
        ),
        ("a.yaml", lambda number: helm_release("a", "widgets", number)),
    ],
)
def test_a_changed_pin_that_cannot_be_rendered_is_a_gap(repository, name, make):
    repository.commit({name: make("1.0.0"), "other.yaml": item("v1/ConfigMap", "a")})
    repository.write({"other.yaml": item("v1/ConfigMap", "b")})
    assert cli_json("scan", "--base=main")["outcome"] == "clear"
    repository.write({name: make("2.0.0")})
    assert cli("scan", "--base=main", code=4).stdout.startswith("Cannot tell whether to merge")
