"""Flux's rules, as its docs give them. No Flux controller has judged these."""

import base64
import json

import pytest

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.rendering import renderer
from kube_discovery_proxy.rendering.repository.index import Index
from kube_discovery_proxy.rendering.repository.survey import Survey
from kube_discovery_proxy.rendering.trees import Listed
from tests.support.repositories import chart_files, flux_build, helm_release, item, text_of

DUMP = """apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }} }
values: {{ toJson .Values }}
"""
CHART = chart_files(
    "own",
    {"templates/a.yaml": DUMP, "values.yaml": {"a": "own", "z": "own"}, "b.yaml": {"a": "b"}},
    at="own",
)
SOURCES = (
    item("v1/ConfigMap", "plain", data={"values.yaml": "{a: plain, b: plain}", "word": "x,y=1"}),
    item("v1/Secret", "coded", data={"key": base64.b64encode(b"b: coded").decode()}),
    item("v1/Secret", "locked", stringData={"values.yaml": "ENC[...]"}, sops={"mac": "a"}),
)
PLAIN = {"kind": "ConfigMap", "name": "plain"}


def surveyed(files, pick):
    tree = Listed.of({name: text_of(content).encode() for name, content in files.items()})
    with renderer.started(may_fetch=False) as own:
        survey = Survey(own, Index(tree), Offer.default(Release(1, 34)))
        return survey.rendered(pick(survey))


def released(chart=None, **spec):
    release = helm_release("a", "./own", source=("GitRepository", "flux-system"), **spec)
    release["spec"]["chart"]["spec"] |= chart or {}
    files = CHART | {"release.yaml": release, "sources.yaml": SOURCES}
    return surveyed(files, lambda survey: survey.releases_of(survey.with_releases[0])[0])


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        (
            {"valuesFrom": [PLAIN, {"kind": "Secret", "name": "coded", "valuesKey": "key"}]},
            {"a": "plain", "b": "coded", "z": "own"},
        ),
        (
            {"valuesFrom": [PLAIN], "values": {"b": "inline"}},
            {"a": "plain", "b": "inline", "z": "own"},
        ),
        (
            {
                "valuesFrom": [PLAIN | {"valuesKey": "word", "targetPath": "a", "literal": True}],
                "values": {"a": 1},
            },
            {"a": "x,y=1", "z": "own"},
        ),
        ({"chart": {"valuesFiles": ["own/b.yaml"]}}, {"a": "b"}),
        (
            {
                "chart": {
                    "valuesFiles": ["own/values.yaml", "own/c.yaml"],
                    "ignoreMissingValuesFiles": True,
                }
            },
            {"a": "own", "z": "own"},
        ),
    ],
)
def test_the_order_of_a_releases_values(spec, values):
    (manifest,) = released(**spec).manifests
    assert manifest.value["values"] == values


def test_values_that_are_not_at_hand_are_named_unless_they_are_optional():
    entries = [
        {"kind": "Secret", "name": "locked"},
        {"kind": "Secret", "name": "absent", "optional": True},
    ]
    assert released(valuesFrom=entries).output.lacking == ["the values in Secret locked"]


def test_a_post_renderer_and_the_name_of_a_release():
    patch = {
        "target": {"kind": "ConfigMap"},
        "patch": json.dumps([{"op": "add", "path": "/a", "value": 1}]),
    }
    (manifest,) = released(
        targetNamespace="far", postRenderers=[{"kustomize": {"patches": [patch]}}]
    ).manifests
    assert (manifest.name, manifest.value["a"], manifest.document.file) == (
        "far-a",
        1,
        "own/templates/a.yaml",
    )


@pytest.mark.parametrize(
    ("written", "built"),
    [
        ("${A}-${word}", "inline-x,y=1"),
        ("${NONE:=other}-${NONE}-", "other--"),
        ("${EMPTY:-other}-${EMPTY=other}-", "other--"),
        ("$${A}-$A", "${A}-$A"),
    ],
)
def test_substitution_in_a_folder_with_no_kustomization(written, built):
    substitution = {"substitute": {"A": "inline", "EMPTY": ""}, "substituteFrom": [PLAIN]}
    exempt = item("v1/ConfigMap", "exempt", data={"a": written})
    exempt["metadata"]["labels"] = {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}
    files = {
        "all.yaml": (
            flux_build("a", "./apps", postBuild=substitution, components=["../part"]),
            *SOURCES,
        ),
        "apps/deep/a.yaml": (item("v1/ConfigMap", "a", data={"a": written}), exempt),
        "apps/own/kustomization.yaml": {"resources": []},
        "apps/own/unlisted.yaml": item("v1/ConfigMap", "unlisted"),
        "part/kustomization.yaml": {"kind": "Component", "namePrefix": "p-"},
    }
    rendered = surveyed(files, lambda survey: survey.declared[0])
    assert {m.name: m.value["data"]["a"] for m in rendered.manifests} == {
        "p-a": built,
        "p-exempt": written,
    }
