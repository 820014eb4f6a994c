"""Whole trees through `scan` and `fix`. Where they have patches, `kustomize build` is the judge."""

import json
import random
from pathlib import Path

import pytest
import yaml

from tests.support.clients import chart, cli, cli_json, kustomize_binary, run, with_helm
from tests.support.manifests import crd, custom
from tests.support.planning import gaps_of

pytestmark = pytest.mark.slow

FLAGS = "-t1.34", "--fail-on=deprecated", "."
STORE = "external-secrets.io/v1beta1/SecretStore"
CRON = "batch/v1beta1/CronJob"
RELEASE = "helm.toolkit.fluxcd.io/v2/HelmRelease"
FLUX = "kustomize.toolkit.fluxcd.io/v1/Kustomization"
OPERATION = '[{"op": "add", "path": "/spec/controller", "value": "prod"}]'


def target(api, name="a"):
    parts = dict(zip(("group", "version", "kind"), api.split("/"), strict=True))
    return parts | ({"name": name} if name else {})


def item(api, name="a", **spec):
    return custom(api, name, spec=spec)


def argo(kind="Application", **spec):
    spec = {"template": {"spec": spec}} if kind == "ApplicationSet" else spec
    return item(f"argoproj.io/v1alpha1/{kind}", **spec)


PATCH = {"target": target(STORE), "patch": OPERATION}
NAMELESS = {"target": target(STORE, ""), "patch": OPERATION}
BASE = {"base/a.yaml": item(STORE), "base/kustomization.yaml": {"resources": ["a.yaml"]}}
PATCHED = {"path": "base", "kustomize": {"patches": [PATCH]}}
COMPONENT = {
    "apiVersion": "kustomize.config.k8s.io/v1alpha1",
    "kind": "Component",
    "patches": [PATCH],
}
TRANSFORMER = {
    "apiVersion": "builtin",
    "kind": "PatchTransformer",
    "metadata": {"name": "t"},
} | PATCH
GATED = (
    "{{ if .Values.on }}\napiVersion: batch/v1beta1\nkind: CronJob\nmetadata: {name: a}\n{{ end }}"
)


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(
            (content if isinstance(content, str) else yaml.safe_dump(content)).encode()
        )


def fix(code=0):
    return cli_json("fix", "--write", *FLAGS, env=with_helm(), code=code)


def places(code=3):
    result = cli_json("scan", *FLAGS, env=with_helm(), code=code)
    return sorted((p["file"], p["line"]) for each in result["findings"] for p in each["places"])


def build(folder):
    built = run(kustomize_binary(), "build", folder).stdout
    return sorted(
        yaml.safe_load_all(built), key=lambda each: (each["kind"], each["metadata"]["name"])
    )


def unversioned(objects):
    return [each | {"apiVersion": each["apiVersion"].partition("/")[0]} for each in objects]


def built_as(file, *path):
    """Build `base` with the Kustomize settings that a controller would take from this file."""
    settings = yaml.safe_load(Path(file).read_text())
    for step in path:
        settings = settings[step]
    own = {key: settings[key] for key in ("patches", "components") if key in settings}
    write({"../judge/kustomization.yaml": {"resources": [f"../{Path.cwd().name}/base"], **own}})
    return build("../judge")


@pytest.mark.parametrize(
    ("holder", "path"),
    [
        (
            argo("ApplicationSet", source=PATCHED),
            ("spec", "template", "spec", "source", "kustomize"),
        ),
        (
            argo("ApplicationSet", sources=[PATCHED]),
            ("spec", "template", "spec", "sources", 0, "kustomize"),
        ),
        (
            argo(sourceHydrator={"drySource": PATCHED}),
            ("spec", "sourceHydrator", "drySource", "kustomize"),
        ),
        (item(FLUX, path="./base", patches=[NAMELESS]), ("spec",)),
        (
            argo(source={"path": "base", "kustomize": {"patches": [NAMELESS]}}),
            ("spec", "source", "kustomize"),
        ),
    ],
)
def test_a_controllers_patch_moves_with_its_object(holder, path):
    write(BASE | {"holder.yaml": holder})
    before = built_as("holder.yaml", *path)
    fix()
    after = built_as("holder.yaml", *path)
    assert (unversioned(after), after[0]["apiVersion"]) == (
        unversioned(before),
        "external-secrets.io/v1",
    )
    assert after[0]["spec"] == {"controller": "prod"}


@pytest.mark.parametrize(
    "holder",
    [
        item(FLUX, path="./base", components=["../part"]),
        argo(source={"path": "base", "kustomize": {"components": ["../part"]}}),
        item(FLUX, path="./in/another/repository"),
    ],
)
def test_a_component_that_only_a_controller_includes_moves_too(holder):
    write(BASE | {"part/kustomization.yaml": COMPONENT, "holder.yaml": holder})
    fix()
    write({"both/kustomization.yaml": {"resources": ["../base"], "components": ["../part"]}})
    assert build("both") == [item("external-secrets.io/v1/SecretStore", controller="prod")]


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (
            "kustomization.yaml",
            {"resources": ["base"], "transformers": [yaml.safe_dump(TRANSFORMER)]},
        ),
        (
            "root.yaml",
            item(
                FLUX,
                patches=[
                    {
                        "target": {"kind": "Kustomization"},
                        "patch": yaml.safe_dump(item(FLUX, patches=[PATCH])),
                    }
                ],
            ),
        ),
        ("base/.argocd-source.yaml", {"kustomize": {"patches": [PATCH]}}),
        ("rule.yaml", item("kyverno.io/v1/ClusterPolicy", rules=[{"kinds": [STORE]}])),
        ("release.yaml", item(RELEASE, driftDetection={"ignore": [{"target": target(STORE)}]})),
        (
            "flux.yaml",
            item(
                FLUX,
                healthCheckExprs=[
                    {
                        "apiVersion": "external-secrets.io/v1beta1",
                        "kind": "SecretStore",
                        "current": "true",
                    }
                ],
            ),
        ),
        ("main.jsonnet", json.dumps({"select": target(STORE)})),
    ],
)
def test_an_object_stays_while_something_selects_it_that_cannot_be_moved(file, content):
    write(BASE | {file: content, "other.yaml": item(CRON)})
    refused = {change["file"]: change["refused"] for change in fix(code=2)["changes"]}
    assert refused["base/a.yaml"].startswith(f"{file}:")
    assert (build("base"), refused["other.yaml"]) == ([item(STORE)], "")


@pytest.mark.parametrize(
    "holder",
    [
        argo(ignoreDifferences=[{"group": "extensions", "kind": "NetworkPolicy"}]),
        argo(
            "AppProject",
            namespaceResourceWhitelist=[{"group": "extensions", "kind": "NetworkPolicy"}],
        ),
    ],
)
def test_a_change_of_group_waits_for_what_names_only_the_group(holder):
    write({"a.yaml": item("extensions/v1beta1/NetworkPolicy"), "argo.yaml": holder})
    assert [bool(change["refused"]) for change in fix(code=3)["changes"]] == [True, True]


@pytest.mark.parametrize("is_in_chart", [False, True])
def test_a_post_renderers_patch_is_for_its_chart_and_for_no_other_file(is_in_chart):
    patches = [{"target": target(CRON, "shop-a"), "patch": OPERATION}]
    write({"release.yaml": item(RELEASE, postRenderers=[{"kustomize": {"patches": patches}}])})
    chart(Path("shop"), yaml.safe_dump(item(CRON))) if is_in_chart else write(
        {"a.yaml": item(CRON)}
    )
    before = Path("release.yaml").read_text()
    converted = [change["file"] for change in fix(code=3)["changes"] if change["replacement"]]
    assert (converted, Path("release.yaml").read_text()) == (["a.yaml"] * (not is_in_chart), before)


@pytest.mark.parametrize(
    "files",
    [
        {"shop/values-prod.yaml": "on: true"},
        {"app.yaml": argo(source={"path": "shop", "helm": {"valuesObject": {"on": True}}})},
        {
            "app.yaml": argo(
                source={"path": "./shop", "helm": {"parameters": [{"name": "on", "value": "1"}]}}
            )
        },
        {
            "app.yaml": argo(source={"path": "shop", "helm": {"valueFiles": ["../env/a"]}}),
            "env/a": "on: true",
        },
        {"release.yaml": item(RELEASE, chart={"spec": {"chart": "./shop"}}, values={"on": True})},
    ],
)
def test_a_template_is_found_and_converted_under_the_values_that_the_tree_gives(files):
    chart(Path("shop"), GATED.replace(".on", ".enabled"))
    assert places() == [("shop/templates/all.yaml", 2)]
    assert fix(code=3)["changes"][0]["object"] == "a (a mention)"
    text = {name: c if isinstance(c, str) else json.dumps(c) for name, c in files.items()}
    write(
        {
            name: c.replace('"on"', '"enabled"').replace("on: true", "enabled: true")
            for name, c in text.items()
        }
    )
    fix()
    assert places(code=0) == []


@pytest.mark.parametrize("listed_in", ["Chart.yaml", "requirements.yaml"])
def test_a_chart_is_converted_without_the_dependency_that_it_lacks(listed_in):
    chart(Path(), yaml.safe_dump(item(CRON)))
    own = {
        "apiVersion": "v2" if listed_in == "Chart.yaml" else "v1",
        "name": "a",
        "version": "1.0.0",
    }
    lacking = {
        "dependencies": [{"name": "db", "version": "1.0.0", "repository": "https://a.example"}]
    }
    write({"Chart.yaml": own} | {listed_in: (own if listed_in == "Chart.yaml" else {}) | lacking})
    assert "Remote, and so not rendered: db. `scan --charts` fetches them." in fix()["notes"]
    assert "batch/v1\n" in Path("templates/all.yaml").read_text()


@pytest.mark.parametrize(
    ("file", "content", "line"),
    [
        ("release.yaml", item(RELEASE, values={"extra": [item(CRON)]}), 8),
        (
            "map.yaml",
            f"apiVersion: v1\nkind: ConfigMap\ndata:\n  a: |\n    {json.dumps(item(CRON))}",
            5,
        ),
        ("main.tf", 'manifest = {\n  apiVersion = "batch/v1beta1"\n  kind = "CronJob"\n}', 2),
        ("lib/a.libsonnet", "{\n  apiVersion: 'batch/v1beta1',\n  kind: 'CronJob',\n}", 2),
    ],
)
def test_an_object_inside_another_text_blocks_unless_git_ignores_it(file, content, line):
    write({file: content, "ok.yaml": item("v1/ConfigMap"), "README.md": f"Once {CRON}."})
    assert places() == [(file, line)]
    run("git", "init", "--quiet")
    write({".gitignore": file.partition("/")[0]})
    assert "such as README.md:1" in cli_json("scan", *FLAGS)["notes"][0]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_stream_of_json_objects_is_converted(indent):
    text = "\n".join(json.dumps(item(CRON, name), indent=indent) for name in "ab")
    write({"a.json": text})
    fix()
    assert Path("a.json").read_text() == text.replace("v1beta1", "v1")


@pytest.mark.parametrize(
    ("api", "schema"),
    [
        (STORE, "external-secrets.io/secretstore_{}.json"),
        ("helm.toolkit.fluxcd.io/v2beta1/HelmRelease", "helmrelease-helm-{}.json"),
        ("kafka.strimzi.io/v1beta2/KafkaTopic", "kafkatopic_{}.json"),
        ("image.toolkit.fluxcd.io/v1beta1/ImagePolicy", "imagepolicy_{}.json"),
    ],
)
def test_a_vendors_object_is_converted_with_its_schema_comment(api, schema):
    comment = f"# yaml-language-server: $schema=https://a.example/{schema}\n"
    old = api.split("/")[1]
    write({"a.yaml": comment.format(old) + yaml.safe_dump(item(api))})
    new = fix()["changes"][0]["replacement"]
    assert Path("a.yaml").read_text() == comment.format(new.split("/")[1]) + yaml.safe_dump(
        item(new)
    )


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (
            {"crd.json": json.dumps(crd("external-secrets.io", "SecretStore", "v1beta1"))},
            "does not serve v1",
        ),
        (
            {
                "crd.yaml": crd(
                    "external-secrets.io", "SecretStore", "v1beta1", {"name": "v1", "served": False}
                )
            },
            "does not serve v1",
        ),
        ({"a.yaml": item(STORE) | {"sops": {"mac": "ENC[x]"}}}, "SOPS"),
        ({"a.yaml": yaml.safe_dump(item(STORE)) + "---\nsops: {mac: x}"}, "SOPS"),
        (
            {
                "a.yaml": item(
                    STORE.replace("SecretStore", "ExternalSecret"),
                    target={"template": {"engineVersion": "v1"}},
                )
            },
            "must be v2",
        ),
        (
            {"a.yaml": item("source.toolkit.fluxcd.io/v1beta2/GitRepository", accessFrom={})},
            "accessFrom",
        ),
        ({"a.yaml": yaml.safe_dump(item(STORE)).replace("\n", "\r")}, "CR alone"),
    ],
)
def test_what_is_refused_stays_as_it_is(files, reason):
    write({"a.yaml": item(STORE)} | files)
    before = Path("a.yaml").read_bytes()
    assert reason in fix(code=2)["changes"][0]["refused"]
    assert Path("a.yaml").read_bytes() == before


@pytest.mark.parametrize("rule", ["externalsecrets.io/v1beta1", "external-secret.io"])
def test_a_removal_that_matches_nothing_is_not_clear(rule):
    write({"a.yaml": item(STORE), "policy": {"removals": [rule]}})
    assert "Did you mean external-secrets.io?" in " ".join(
        cli("scan", "--config=policy", ".", code=4).stdout.split()
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("apiVersion:\u00a0batch/v1beta1\nkind: CronJob", "a.yaml:1: a no-break space"),
        (
            "apiVersion: v1\nkind: Secret\nmetadata:\n\u00a0\u00a0name: a",
            "a.yaml:4: a no-break space",
        ),
        ("```yaml\napiVersion: v1\nkind: Secret\n```", "a.yaml:1: a Markdown fence"),
        ('{\n  // old\n  "apiVersion": "v1",\n  "kind": "Secret"\n}', "a.yaml:2: a // comment"),
        ("apiVersion: batch/v1beta1\nkind: CronJob\na: [" + "1," * 2_000_001 + "]", "split it"),
    ],
    ids=range(5),
)
def test_a_form_that_cannot_be_read_is_named(text, cause):
    write({"a.yaml": text, "ok.yaml": item("v1/ConfigMap")})
    result = cli_json("scan", *FLAGS, code=(0, 3))
    matters = "batch/v1beta1" in text
    (said,) = gaps_of(result) if matters else result["notes"]
    assert (cause in said, result["outcome"]) == (True, "blocked" if matters else "clear")


@pytest.mark.parametrize("seed", range(12))
def test_after_fix_every_build_differs_only_by_the_conversion(seed):
    rng = random.Random(seed)
    objects = [(rng.choice([STORE, CRON]), name) for name in ("one", "two", "six")]
    write({f"base/{name}.yaml": item(api, name, size=1) for api, name in objects})
    write({"base/kustomization.yaml": {"resources": [f"{name}.yaml" for _, name in objects]}})
    for overlay in ("staging", "prod"):
        settings = {"resources": ["../base"], "patches": [], "transformers": [], "components": []}
        for number, (api, name) in enumerate(rng.choices(objects, k=2)):
            operation = OPERATION.replace("prod", f"{overlay}{number}")
            patch = {"target": target(api, rng.choice([name, name, ""])), "patch": operation}
            merge = yaml.safe_dump(item(api, name, controller=overlay))
            transformer = yaml.safe_dump(TRANSFORMER | patch | {"metadata": {"name": f"t{number}"}})
            file = f"{number}.yaml"
            part = f"{overlay}-{number}"
            key, entry, files = rng.choice(
                [
                    ("patches", patch, {}),
                    ("patches", {"patch": merge}, {}),
                    ("patches", {"path": file}, {f"{overlay}/{file}": merge}),
                    ("transformers", transformer, {}),
                    ("transformers", file, {f"{overlay}/{file}": transformer}),
                    (
                        "components",
                        f"../{part}",
                        {f"{part}/kustomization.yaml": COMPONENT | {"patches": [patch]}},
                    ),
                ]
            )
            settings[key].append(entry)
            write(files)
        write({f"{overlay}/kustomization.yaml": settings})
    before = [build(overlay) for overlay in ("staging", "prod")]
    result = fix(code=(0, 2, 3))
    after = [build(overlay) for overlay in ("staging", "prod")]
    assert list(map(unversioned, after)) == list(map(unversioned, before))
    assert (result["outcome"], result["findings"]) != ("clear", []) or "beta" not in str(after)
