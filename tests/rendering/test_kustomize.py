"""Our copy of a kustomization builds what the real kustomize builds from the original."""

import os
from unittest.mock import Mock

import pytest
import yaml

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.rendering import kustomizations, kustomize, renderer
from kube_discovery_proxy.rendering.fetching import Pin, Way
from kube_discovery_proxy.rendering.recipes.recipe import LoneKustomization
from kube_discovery_proxy.rendering.renderer import Site
from kube_discovery_proxy.rendering.repository.index import manifests_in
from kube_discovery_proxy.rendering.trees import Folder, Listed
from kube_discovery_proxy.sandbox import binaries
from tests.support.clients import helm_binary, kustomize_binary, run
from tests.support.repositories import Repository, chart_files, item

DUMP = """apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}", namespace: "{{ .Release.Namespace }}"}
data: {values: {{ toJson .Values | quote }}, own: "{{ .Capabilities.APIVersions.Has "a.test/v1" }}"}
"""
CHART = {
    "name": "own",
    "releaseName": "own",
    "namespace": "n1",
    "valuesInline": {"a": "inline", "d": "inline"},
}
TRANSFORMER = item("builtin/PatchTransformer", "t", path="patch.yaml")
TREE = {
    "base/kustomization.yaml": {"resources": ["a.yaml"]},
    "base/a.yaml": item("v1/ConfigMap", "a", data={"a": "b"}),
    "part/kustomization.yaml": {
        "kind": "Component",
        "apiVersion": "kustomize.config.k8s.io/v1alpha1",
        "nameSuffix": "-x",
    },
    "top/patch.yaml": item("v1/ConfigMap", "a", data={"c": "d"}),
    "top/transformer.yaml": TRANSFORMER,
    "top/sub/one.txt": "one",
    "top/a.env": "A=1",
    "top/more.yaml": {"a": "more", "c": "more"},
    **chart_files(
        "own",
        {
            "templates/a.yaml": DUMP,
            "values.yaml": {"a": "own", "b": "own"},
            "crds/a.yaml": item("v1/Secret", "s"),
        },
        at="top/charts/own",
    ),
}
BASE = {"resources": ["../base"]}


@pytest.mark.parametrize(
    "settings",
    [
        BASE | {"patches": [{"path": "patch.yaml"}], "components": ["../part"], "namespace": "n1"},
        BASE | {"transformers": ["transformer.yaml"]},
        BASE | {"transformers": [yaml.safe_dump(TRANSFORMER)]},
        {"Resources": ["../base"], "patchesStrategicMerge": ["patch.yaml"]},
        {
            "configMapGenerator": [
                {"name": "g", "files": ["sub/one.txt", "k=more.yaml"], "envs": ["a.env"]}
            ]
        },
        {"helmCharts": [CHART]},
        {
            "helmCharts": [CHART | {"valuesFile": "more.yaml", "includeCRDs": True}],
            "namePrefix": "p-",
        },
        {"helmCharts": [CHART | {"valuesMerge": "merge", "apiVersions": ["a.test/v1"]}]},
        {"helmCharts": [CHART | {"valuesMerge": "replace", "valuesFile": "more.yaml"}]},
        {"helmCharts": [CHART | {"additionalValuesFiles": ["more.yaml"]}]},
        {"resources": ["URL//base?ref=main"], "namePrefix": "p-"},
    ],
)
@pytest.mark.parametrize("program", ["kustomize", "kubectl"])
def test_the_same_objects_are_built(tmp_path, monkeypatch, settings, program):
    repository = Repository(tmp_path)
    text = yaml.safe_dump(settings).replace("URL", repository.url)
    repository.commit(TREE | {"top/kustomization.yaml": text})
    theirs = yaml.safe_load_all(
        run(kustomize_binary(), "build", "--enable-helm", tmp_path / "top").stdout
    )

    if program == "kubectl":
        folders = binaries.kubernetes("kubectl", "1.34.3").parent, helm_binary().parent, os.defpath
        monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    with renderer.started(may_fetch=True) as own:
        output = LoneKustomization("top").render(
            Site(own.exact, Folder(tmp_path)), Offer.default(Release(1, 34))
        )
    ours = [manifest.value for document in output.documents for manifest in manifests_in(document)]
    assert sorted(ours, key=lambda value: value["kind"]) == sorted(
        theirs, key=lambda value: value["kind"]
    )


@pytest.mark.parametrize(
    ("name", "url", "revision", "path"),
    [
        ("https://github.com/a/b//c/d?ref=v1", "https://github.com/a/b", "v1", "c/d"),
        ("https://github.com/a/b/c?timeout=9&version=v1", "https://github.com/a/b", "v1", "c"),
        ("github.com/a/b/c", "https://github.com/a/b", "", "c"),
        ("git@git.test:a/b.git/c?ref=main", "git@git.test:a/b.git", "main", "c"),
        ("ssh://git@git.test:22/a/b/c.git//d", "ssh://git@git.test:22/a/b/c.git", "", "d"),
        ("https://dev.test/a/b/_git/c/d?ref=v1", "https://dev.test/a/b/_git/c", "v1", "d"),
        ("https://github.com/a/b/releases/download/v1/all.yaml", None, "", ""),
        ("https://vendor.test/install/latest", None, "", ""),
    ],
)
def test_each_form_of_a_remote_base(name, url, revision, path):
    download = Pin(Way.DOWNLOAD, name), "download.yaml"
    expected = (Pin(Way.GIT, url, revision), path) if url else download
    assert kustomizations.remote(Listed.of({}), "", name) == expected


def test_a_large_build_is_made_in_shares_that_add_up_to_the_whole(tmp_path, monkeypatch):
    def setting(key):
        return yaml.safe_dump([{"op": "add", "path": f"/data/{key}", "value": "x"}])

    files = {f"base/{n}.yaml": item("v1/ConfigMap", f"c{n}", data={"a": "b"}) for n in range(70)}
    files["base/kustomization.yaml"] = {"resources": [f"{n}.yaml" for n in range(70)]}
    patches = [{"target": {"name": f"c{n}"}, "patch": setting("named")} for n in range(0, 70, 9)]
    patches += [{"target": {"name": "c.5"}, "patch": setting("matched")}, {"path": "p.yaml"}]
    files["top/p.yaml"] = item("v1/ConfigMap", "c44", data={"merged": "x"})
    files["top/kustomization.yaml"] = BASE | {
        "patches": patches,
        "components": ["../part"],
        "namespace": "n1",
    }
    everything = {"target": {"kind": "ConfigMap"}, "patch": setting("all")}
    files["part/kustomization.yaml"] = TREE["part/kustomization.yaml"] | {
        "nameSuffix": "",
        "patches": [everything],
    }
    Repository(tmp_path).write(files)
    theirs = yaml.safe_load_all(run(kustomize_binary(), "build", tmp_path / "top").stdout)
    builds = Mock(wraps=kustomize.build)
    monkeypatch.setattr(kustomize, "build", builds)
    with renderer.started(may_fetch=False) as own:
        output = LoneKustomization("top").render(
            Site(own.exact, Folder(tmp_path)), Offer.default(Release(1, 34))
        )
    ours = {m.name: m.value for document in output.documents for m in manifests_in(document)}
    assert (ours, builds.call_count) == ({value["metadata"]["name"]: value for value in theirs}, 4)
