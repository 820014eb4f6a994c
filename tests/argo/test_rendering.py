"""Generated Helm settings and value files, rendered by us and by a real Argo CD."""

import json
import os
import random
from collections import Counter

import msgspec

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.gitops.applications import Application
from kube_discovery_proxy.inventory import live_charts
from kube_discovery_proxy.rendering import renderer
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.renderer import Site
from kube_discovery_proxy.rendering.repository.index import Index, manifests_in
from kube_discovery_proxy.rendering.repository.survey import Survey
from kube_discovery_proxy.rendering.trees import Folder
from tests.support.argo import GROUP, IN_CLUSTER
from tests.support.manifests import create
from tests.support.repositories import chart_files, item

CASES = int(os.environ.get("RENDER_CASES", "40"))
SEED = int(os.environ.get("RENDER_SEED", "0"))
OFFER = Offer.default(Release(1, 34))
TEMPLATE = """apiVersion: v1
kind: ConfigMap
metadata: {name: NAME, namespace: default}
data:
  values: {{ toJson .Values | quote }}
  release: {{ .Release.Name }}.{{ .Release.Namespace }}
  minor: {{ .Capabilities.KubeVersion.Minor | quote }}
  offered: "{{ .Capabilities.APIVersions.Has "own.test/v1" }}"
  usual: "{{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }}"
"""
FILES = [
    "a.yaml",
    "b.yaml",
    "envs/a.yaml",
    "envs/z.yaml",
    "envs/deep/b.yaml",
    "envs/b/c.yaml",
    "envs/.h.yaml",
]
NAMED = [
    *FILES,
    "envs/*.yaml",
    "envs/**/*.yaml",
    "**/b.yaml",
    "envs/[ab].yaml",
    "envs/{z,a}*.yaml",
    "?.yaml",
]
NAMED += ["linked/a.yaml", "linked/*.yaml", "link.yaml", "./a.yaml", "../top.yaml", "/top.yaml"]
NAMED += ["envs/../a.yaml", "$ARGOCD_APP_PROJECT_NAME.yaml"]
VALUES = [
    "1",
    "true",
    "null",
    "a,b",
    r"a\,b",
    "{a,b}",
    "$ARGOCD_APP_NAME",
    "${ARGOCD_APP_NAMESPACE}-x",
]
VALUES += ["$$HOME", "$NOTHING", "$ARGOCD_APP_SOURCE_PATH", "a=b", "", "010"]


def values(rng, mark):
    """Each source of values marks what it sets, so that the order shows."""
    own = {key: mark for key in "abcdefgh" if rng.random() < 0.5}
    return own | {"last": mark, "deep": {rng.choice("xyz"): rng.choice([mark, None, [mark], 1.5])}}


def helm_settings(rng, name, has_ref):
    names = [*NAMED, *([f"$own/{name}/b.yaml", f"$own/{name}/envs/*.yaml"] * 3 if has_ref else [])]
    parameters = [
        {"name": key, "value": rng.choice(VALUES)} | rng.choice([{}, {}, {"forceString": True}])
        for key in rng.choices(["a", "b", "deep.x", "list[0]", r"dot\.ted"], k=rng.randint(1, 3))
    ]
    possible = {
        "valueFiles": rng.choices([*names, "absent.yaml", "absent/*"], k=rng.randint(1, 5)),
        "ignoreMissingValueFiles": True,
        "values": json.dumps(values(rng, "text")),
        "valuesObject": values(rng, f"object{rng.randint(0, 99)}"),
        "parameters": parameters,
        "fileParameters": [{"name": "file", "path": rng.choice(["a.yaml", "../top.yaml"])}],
        "releaseName": "given",
        "namespace": "other",
        "kubeVersion": rng.choice(["1.29", "v1.28.3", "1.30.1+own"]),
        "apiVersions": ["own.test/v1"],
        "skipCrds": True,
    }
    chance = {"valueFiles": 0.9, "ignoreMissingValueFiles": 0.7}
    return {key: value for key, value in possible.items() if rng.random() < chance.get(key, 0.35)}


def case(seed, argo):
    """Give an Application and its files."""
    rng = random.Random(seed)
    name = f"case{seed}"
    namespace = rng.choice(["argocd", "argocd", "team"])
    has_ref = rng.random() < 0.3
    files = {path: values(rng, path) for path in [*FILES, "values.yaml", "default.yaml"]}
    files["templates/a.yaml"] = TEMPLATE.replace("NAME", name)
    files["crds/a.yaml"] = item("v1/ConfigMap", f"{name}-in-crds", "default", data={"a": "b"})
    instance = name if namespace == "argocd" else f"team_{name}"
    for override in (".argocd-source.yaml", f".argocd-source-{instance}.yaml"):
        if rng.random() < 0.3 or "team_" in override:
            cleared = {rng.choice(["parameters", "valuesObject", "skipTests"]): None}
            files[override] = {"helm": helm_settings(rng, name, has_ref) | cleared}
    (argo.repository / name).mkdir()
    (argo.repository / name / "linked").symlink_to("envs")
    (argo.repository / name / "link.yaml").symlink_to("b.yaml")

    spec = argo.spec(name, {"namespace": "default", **IN_CLUSTER})
    spec["source"]["helm"] = helm_settings(rng, name, has_ref)
    if has_ref:
        own = {"repoURL": spec["source"]["repoURL"], "targetRevision": "main", "ref": "own"}
        spec["sources"] = [spec.pop("source"), own]
    application = item("argoproj.io/v1alpha1/Application", name, namespace, spec=spec)
    return application, chart_files("own", files, at=name) | {f"apps/{name}.json": application}


def ours(recipe, site):
    try:
        documents = recipe.render(site, OFFER).documents
    except RenderError:
        return None
    return {m.name: m.value["data"] for document in documents for m in manifests_in(document)}


def test_we_render_what_argo_cd_applies(argo):
    cluster = argo.sandbox
    create(cluster, "/api/v1/namespaces", {"metadata": {"name": "team"}})
    cluster.request("PATCH", f"{GROUP}/appprojects/default", {"spec": {"sourceNamespaces": ["*"]}})
    cases = [case(seed, argo) for seed in range(SEED, SEED + CASES)]
    argo.push(
        {"top.yaml": {"last": "top"}} | {k: v for _, files in cases for k, v in files.items()}
    )
    for application, _ in cases:
        collection = GROUP.replace("argocd", application["metadata"]["namespace"])
        create(cluster, f"{collection}/applications", application)

    def listed(path):
        return json.loads(cluster.request("GET", path)[1])["items"]

    def settled():
        items = listed("/apis/argoproj.io/v1alpha1/applications")
        statuses = [own.get("status", {}) for own in items]
        is_done = all(
            s.get("conditions") or s.get("sync", {}).get("status") == "Synced" for s in statuses
        )
        return is_done and items

    with argo.controller(cluster.kubeconfig("direct"), **{"application-namespaces": "team"}):
        applications = argo.until(settled)
    applied = {
        c["metadata"]["name"]: c.get("data")
        for c in listed("/api/v1/namespaces/default/configmaps")
    }

    with renderer.started(may_fetch=True) as own:
        survey = Survey(own, Index(Folder(argo.repository), [argo.repository.as_uri()]), OFFER)
        in_files = {deployment.name: deployment.recipe for deployment in survey.declared}

        def compared(live):
            name = live["metadata"]["name"]
            theirs = {
                key: applied[key] for key in (name, f"{name}-in-crds") if key in applied
            } or None
            (chart,) = live_charts.of_application(
                msgspec.convert(live, Application), may_inflate=False
            )
            both = ours(chart.recipe, Site(own)), ours(in_files[name], survey.site)
            if both != (theirs, theirs):
                overrides = [path.read_text() for path in (argo.repository / name).glob(".argo*")]
                said = live["spec"], overrides, live["status"].get("conditions"), theirs, *both
                return "\n".join(map(json.dumps, said))
            return "rendered" if theirs else "refused"

        outcomes = Counter(own.each(compared, applications))
    assert outcomes.keys() == {"rendered", "refused"}, "\n\n".join(outcomes)
    assert outcomes["rendered"] > CASES / 2


def test_an_application_set_makes_the_applications_that_argo_cd_makes(argo):
    url = argo.repository.as_uri()
    git = {"repoURL": url, "revision": "main"}
    directories = [{"path": "apps/*"}, {"path": "apps/b", "exclude": True}]
    files = {"git": git | {"files": [{"path": "envs/*.json"}]}}
    elements = {"list": {"elements": [{"env": "x", "team": "a"}, {"env": "y", "team": "b"}]}}
    picked = elements | {
        "selector": {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["a"]}]}
    }
    by_env = {"git": git | {"directories": [{"path": "envs/{{.env}}/*"}], "pathParamPrefix": "own"}}
    generators = [
        (picked, "{{env}}", "{{ team }}/{{unknown}}"),
        (
            {"git": git | {"directories": directories}},
            "{{path.basenameNormalized}}",
            "{{path[0]}}/{{path}}",
        ),
        (files, "{{id}}", "{{deep.on}}/{{path.filename}}/{{path}}"),
        (files, "{{.id}}", "{{ .deep.on }}/{{ index .path.segments 0 | upper }}"),
        ({"clusters": {"values": {"a": "{{name}}-a"}}}, "{{nameNormalized}}", "{{values.a}}"),
        (
            {"matrix": {"generators": [elements, by_env]}},
            "{{.env}}-{{.own.path.basename}}",
            "{{.own.path.path}}",
        ),
    ]
    tree = dict.fromkeys(
        ["apps/A_a/f", "apps/b/f", "apps/.c/f", "apps/d/e/f", "envs/x/p/f", "envs/y/q/f"], ""
    )
    tree |= {
        "envs/a.json": {"id": "a", "deep": {"on": True}},
        "envs/x/b.json": [{"id": "b", "deep": {"on": 1}}],
    }
    sets = []
    for number, (generator, name, path) in enumerate(generators):
        source = {"repoURL": url, "path": path}
        spec = {"project": "default", "source": source, "destination": IN_CLUSTER}
        template = {"metadata": {"name": f"set{number}-{name}"}, "spec": spec}
        whole = {
            "generators": [generator],
            "template": template,
            "goTemplate": name.startswith("{{."),
        }
        sets.append(
            item("argoproj.io/v1alpha1/ApplicationSet", f"set{number}", "argocd", spec=whole)
        )
    secret = item(
        "v1/Secret", "far", "argocd", stringData={"name": "Far_away", "server": "https://far.test"}
    )
    secret["metadata"]["labels"] = {"argocd.argoproj.io/secret-type": "cluster"}
    argo.push(tree | {"sets.json": {"kind": "List", "apiVersion": "v1", "items": [*sets, secret]}})
    create(argo.sandbox, "/api/v1/namespaces/argocd/secrets", secret)

    with renderer.started(may_fetch=False) as own:
        survey = Survey(own, Index(Folder(argo.repository), [url]), OFFER)
        expected = {d.name: d.recipe.parts[0].source["path"] for d in survey.declared}

    def made():
        items = json.loads(argo.sandbox.request("GET", f"{GROUP}/applications")[1])["items"]
        return {own["metadata"]["name"]: own["spec"]["source"]["path"] for own in items}

    with argo.generator(argo.sandbox.kubeconfig("direct")) as generator:
        for each in sets:
            create(argo.sandbox, f"{GROUP}/applicationsets", each)
        generator.wait_for(lambda: len(made()) >= len(expected))
        assert made() == expected
    assert len(expected) == 11
