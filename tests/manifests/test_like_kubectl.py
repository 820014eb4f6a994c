"""YAML means what it means to kubectl."""

import json

from kube_discovery_proxy.manifests import tree
from kube_discovery_proxy.sandbox import binaries
from tests.support.clients import run

SCALARS = """12:30 1:2:3.5 y Y n yes yEs on Off ~ null Null nULL 010 08 0o17 0x1F 0b11 1_000
_1 +1 -0 1e3 1.5e-3 1. .5 1.0 1e 0x 2024-01-01 1.2.3 !!str|1 !!int|"3" = 1,000 -.5 0_7"""
TEXT = """
apiVersion: v1
kind: ConfigMap
metadata: {name: a}
base: &base {a: merged, b: merged}
other: &other {a: other, c: other}
early: {<<: *base, a: own}
late: {a: own, <<: *base}
several: {<<: [*base, *other]}
keys: {on: 1, n: 2, 010: 3, "yes": 4}
scalars:
"""


def test_scalars_keys_and_merges():
    text = TEXT + "".join(f"- {scalar.replace('|', ' ')}\n" for scalar in SCALARS.split())
    kubectl = binaries.kubernetes("kubectl", "1.34.3"), "--kubeconfig=/dev/null"
    theirs = run(*kubectl, "patch", "--local", "--type=merge", "-p{}", "-f-", "-ojson", input=text)
    (ours,) = tree.documents(text)
    assert ours.value == json.loads(theirs.stdout)
