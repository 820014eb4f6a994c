"""Converting text. tests/e2e/test_converters.py has whether the values mean the same."""

import json
import random
import re

import pytest
import yaml

from kube_discovery_proxy import convert
from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.lifecycle import STABLE
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.convert import converting
from kube_discovery_proxy.convert.converting import Goal
from kube_discovery_proxy.manifests import splice
from kube_discovery_proxy.manifests.draft import applied
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import Text, kind_of
from tests.support.old_manifests import NAMES, OLD, PODS, old

GOAL = Goal(lambda kind: kind not in STABLE and kind.version != "v1", Release(1, 34))
ITEMS = [item for items in OLD.values() for item in items]
CRD = "apiextensions.k8s.io/v1beta1/CustomResourceDefinition"


def fixed(text):
    parsed = Text(text)
    changes = converting.of_text(parsed, GOAL)
    assert [change.reason for change in changes if not change.new] == []
    return splice.checked(text, parsed.roots, converting.by_document(changes))


def styled(item, rng):
    """The same value, as another person or program would write it."""
    shared = {}
    quote = rng.choice([None, None, "'", '"'])

    def node(value, flow):
        if not isinstance(value, dict | list):
            style = quote if isinstance(value, str) and rng.random() < 0.5 else None
            return yaml.SafeDumper(None, default_style=style).represent_data(value)
        key = json.dumps(value)
        if key in shared and rng.random() < 0.7:
            return shared[key]  # which becomes an alias
        flow = flow or rng.random() < 0.15
        if isinstance(value, list):
            made = yaml.SequenceNode(
                "tag:yaml.org,2002:seq", [node(each, flow) for each in value], flow_style=flow
            )
        else:
            pairs = [
                (node(k, flow), node(v, flow))
                for k, v in rng.sample(list(value.items()), len(value))
            ]
            made = yaml.MappingNode("tag:yaml.org,2002:map", pairs, flow_style=flow)
        return shared.setdefault(key, made)

    class Dumper(yaml.SafeDumper):
        def increase_indent(self, flow=False, indentless=False, keep=rng.random() < 0.5):  # noqa: B008
            return super().increase_indent(flow, indentless and keep)

    text = yaml.serialize(
        node(item, False), Dumper=Dumper, indent=rng.choice([2, 3, 4]), width=9999
    )
    numbers = iter(range(999))

    def commented(line):
        above = f"# above {next(numbers)}\n" * (rng.random() < 0.1) + "\n" * (rng.random() < 0.05)
        return above + line + f"  # beside {next(numbers)}" * (rng.random() < 0.2)

    text = "\n".join(map(commented, text.splitlines())) + rng.choice(["", "\n"])
    return (rng.choice(["", "---\n"]) + text).replace("\n", rng.choice(["\n", "\r\n"]))


@pytest.mark.parametrize("item", ITEMS, ids=lambda item: item["kind"])
def test_every_style_gives_the_same_value_and_keeps_its_comments(item):
    kind = kind_of(Cursor(item))
    rng = random.Random(json.dumps(item))
    edits = GOAL.edits(item, kind)
    for _ in range(25 if len(edits) > 1 else 2):
        is_json = rng.random() < 0.2
        text = (
            json.dumps(item, indent=rng.choice([None, 2, "\t"])) if is_json else styled(item, rng)
        )
        new = fixed(text)
        value = json.loads(new) if is_json else yaml.safe_load(new)
        assert value == applied(item, edits), text
        assert set(re.findall(r"# \w+ \d+", text)) == set(re.findall(r"# \w+ \d+", new)), text
        assert "\r\n" not in text or "\n" not in new.replace("\r\n", "")
        assert fixed(new) == new


def test_each_converter_is_shown_to_an_apiserver():
    never_served = {("apps", "v1beta1", "ReplicaSet")}
    # Their v1 is newer than any apiserver that the tests have. They change only the apiVersion.
    too_new = {kind for kind in convert.CONVERTERS if kind._replace(version="v1") in STABLE}
    too_new = {kind for kind in too_new if STABLE[kind._replace(version="v1")] > Release(1, 34)}
    assert set(convert.CONVERTERS) - never_served - too_new == {kind_of(Cursor(i)) for i in ITEMS}
    for kind in too_new:
        assert Goal(bool, Release(1, 40)).edits({"apiVersion": ""}, kind)[0].value.endswith("/v1")


def test_each_removed_api_has_a_converter_or_a_reason():
    rows = {kind: lifecycle.TABLE[api] for kind, api in lifecycle.BY_KIND.items()}
    replaced = [kind for kind, row in rows.items() if row.removed_in and row.replacement]
    assert [k for k in replaced if k not in convert.CONVERTERS and not convert.reason(k)] == []


def test_only_what_must_change_does():
    assert fixed("""\
# The shop.
apiVersion: 'extensions/v1beta1'  # old
kind: Ingress
metadata: {name: shop}
spec:
    rules:
        - http:
              paths:
                  - path: /a
                    backend: &shop
                        # Where it goes.
                        serviceName: "shop"   # the Service
                        servicePort: 80

                  - backend: *shop
                  - backend:
                        <<: *shop
                        servicePort: http
""") == (
        """\
# The shop.
apiVersion: 'networking.k8s.io/v1'  # old
kind: Ingress
metadata: {name: shop}
spec:
    rules:
        - http:
              paths:
                  - path: /a
                    pathType: ImplementationSpecific
                    backend: &shop
                        # Where it goes.
                        service:
                            name: "shop"   # the Service
                            port:
                                number: 80

                  - backend: *shop
                    pathType: ImplementationSpecific
                  - pathType: ImplementationSpecific
                    backend:
                        <<: *shop
                        service:
                            name: shop
                            port:
                                name: http
"""
    )


def test_what_shares_an_anchor_with_a_converted_object_keeps_its_value():
    text = """kind: List
apiVersion: v1
items:
- {apiVersion: &v extensions/v1beta1, kind: Ingress, spec: &s {backend: {serviceName: a}}}
- {apiVersion: v1, kind: ConfigMap, data: {v: *v}, other: *s}
"""
    assert yaml.safe_load(fixed(text))["items"][1] == yaml.safe_load(text)["items"][1]


def schema(text):
    return f"spec: {{{NAMES}, version: v1, validation: {{openAPIV3Schema: {text}}}}}"


@pytest.mark.parametrize(
    ("api", "rest", "reason"),
    [
        ("extensions/v1beta1/Ingress", "spec: {tls: [{secretName: A_b}]}", "no DNS name"),
        ("extensions/v1beta1/Deployment", f"spec: {{rollbackTo: {{}}, {PODS}}}", "rollbackTo"),
        ("extensions/v1beta1/Deployment", "spec: {template: {}}", "no label"),
        ("extensions/v1beta1/Deployment", f"spec: {{strategy: a, {PODS}}}", "single value"),
        ("policy/v1beta1/PodSecurityPolicy", "", "nothing that replaces it"),
        (
            "admissionregistration.k8s.io/v1beta1/MutatingWebhookConfiguration",
            "webhooks: [{}]",
            "sideEffects",
        ),
        (
            "admissionregistration.k8s.io/v1beta1/MutatingWebhookConfiguration",
            "webhooks: [&a {sideEffects: None}, *a]",
            "twice",
        ),
        (CRD, "spec: {group: a.k8s.io, version: v1}", "api-approved"),
        (CRD, schema("{properties: {}}"), "type: object"),
        (CRD, schema("{type: object, properties: {a: {}}}"), "properties.a has no type"),
        (CRD, schema("{type: object, properties: {a: {type: array}}}"), "items"),
        (CRD, schema("{type: object, anyOf: [{type: object}]}"), "inside anyOf"),
        (CRD, schema("{type: object, not: {properties: {a: {}}}}"), "not declared"),
        (
            CRD,
            schema("{type: object, properties: {metadata: {type: object, description: a}}}"),
            "only restrict",
        ),
        ("discovery.k8s.io/v1beta1/EndpointSlice", "endpoints: [{topology: {a: b}}]", "topology.a"),
    ],
)
def test_what_cannot_keep_its_meaning_is_refused(api, rest, reason):
    (change,) = converting.of_text(Text(yaml.safe_dump(old(api, rest))), GOAL)
    assert (change.new, reason in change.reason) == (None, True), change.reason


@pytest.mark.parametrize("limited", ["{nominalConcurrencyShares: 0}", "{}"])
def test_shares_that_were_marked_as_zero_stay_zero_without_the_mark(limited):
    mark = "flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares"
    text = f"""apiVersion: flowcontrol.apiserver.k8s.io/v1beta3
kind: PriorityLevelConfiguration
metadata:
  annotations:
    {mark}: ""
spec:
  limited: {limited}
"""
    item = yaml.safe_load(fixed(text))
    assert (item["metadata"], item["spec"]) == (
        {"annotations": {}},
        {"limited": {"nominalConcurrencyShares": 0}},
    )
