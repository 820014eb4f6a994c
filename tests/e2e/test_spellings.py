"""No way of writing a request means one thing to the proxy and another to the apiserver."""

import itertools
import random

import pytest

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.sandbox.apiserver import Sandbox, api_of
from kube_discovery_proxy.traffic.request import classify
from tests.support.clients import call, connection
from tests.support.manifests import install
from tests.support.served import AGGREGATED

pytestmark = pytest.mark.extended

METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
SEGMENTS = ["namespaces", "watch", "proxy", "status", "finalize", "widgets", "x", "", ".", ".."]
QUERIES = ["watch", "watch=1", "watch=0", "watch=False", "watch=no", "Watch=1", "%77atch=1"]
QUERIES += ["watch=1;a", "watch=%zz", "fieldSelector=metadata.name%3Dx", "fieldSelector=a=b"]
ACCEPTS = [
    "",
    "*/*",
    "application/*",
    "application/yaml",
    "APPLICATION/YAML",
    "application/cbor,application/json",
    "application/vnd.kubernetes.protobuf",
    "application/json;pretty=1",
    AGGREGATED,
    f"{AGGREGATED};q=0.1,application/json",
    f"{AGGREGATED};profile=nopeer",
    AGGREGATED.replace("json", "vnd.kubernetes.protobuf"),
    AGGREGATED.replace("json", "yaml").replace(";", " ; "),
    AGGREGATED.replace("application/json", "*/*"),
]


@pytest.fixture(scope="module")
def cluster():
    with Sandbox("1.34.3") as sandbox:
        install(sandbox, "ex.io", "Widget", "v1", "v1beta1")
        install(sandbox, "ex.io", "Secretive", "v1")
        yield sandbox


def misspelled(dice, path):
    """Some letters and slashes are escaped, and the ends may have more slashes."""
    rest = "".join(f"%{ord(c):02x}" if dice.random() < 0.1 else c for c in path[1:])
    return dice.choice(["/"] * 9 + ["//"]) + rest + dice.choice(["", "", "/", "//", "%2f"])


def requests(seed, prefixes, number):
    dice = random.Random(seed)
    for _ in range(number):
        path = "/".join([dice.choice(prefixes), *dice.choices(SEGMENTS, k=dice.randrange(6))])
        query = "&".join(dice.choices(QUERIES, k=dice.randrange(3)))
        yield dice.choice(["GET"] * 5 + METHODS), f"{misspelled(dice, path)}?{query}"


def test_requests_are_classified_as_the_audit_log_classifies_them(cluster):
    # As a user with no role: nothing is changed, and no watch stays open.
    sent = list(requests(1, ["/api", "/api/v1", "/apis", "/apis/ex.io/v1", "/other"], 1500))
    audited = {}
    with connection(cluster.kubeconfig("nobody")) as (link, headers):
        for number, (method, target) in enumerate(sent):
            link.request(method, target, headers=headers | {"Audit-ID": str(number)})
            response = link.getresponse()
            if response.read() is not None and response.status != 500:  # `watch` with no resource
                audited[str(number)] = method, target
    cluster.apiserver.wait_for(lambda: len(cluster.audit("nobody")) >= len(audited))
    assert len(audited) > 1400

    for event in cluster.audit("nobody"):
        info = classify(*audited[event["auditID"]])
        named = [
            event.get("objectRef", {}).get(key, "") for key in ("subresource", "namespace", "name")
        ]
        ours = [info.verb, info.api or Api("", "", ""), info.subresource, info.namespace, info.name]
        assert ours == [event["verb"], api_of(event), *named], audited[event["auditID"]]


def test_no_spelling_slips_past_deny(cluster, serve):
    proxy = serve(cluster, "--deny=hidden")
    proxy.wait_for(lambda: proxy.events("keep_in_use_scanned"))  # until then every version stays
    prefixes = ["/apis/ex.io/v1beta1/widgets", "/apis/ex.io/v1beta1/watch/widgets"]
    prefixes += ["/apis/ex.io/v1beta1/namespaces/default/widgets"]
    with connection(proxy.kubeconfig) as (link, headers):
        for method, target in requests(2, prefixes, 500):
            link.request(method, target, headers=headers)
            response = link.getresponse()
            response.read()
            assert response.status == 403, (method, target)
    assert not [event for event in cluster.audit("proxied") if "objectRef" in event]


def test_no_spelling_gets_unfiltered_discovery(cluster, serve):
    proxy = serve(cluster, "--exclude=ex.io/*/Secretive,v1/Secret")
    dice = random.Random(3)
    paths = ["/api", "/apis", "/api/v1", "/apis/ex.io", "/apis/ex.io/v1"]
    revealing = answered = 0
    for method, path, accept in itertools.product(METHODS, paths, ACCEPTS):
        request = method, misspelled(dice, path), {"Accept": accept}
        direct, proxied = (call(c, *request) for c in (cluster.kubeconfig(), proxy.kubeconfig))
        revealing += any(word in direct.body for word in (b"secret", b"v1beta1"))
        answered += proxied.status == 200
        assert not any(word in proxied.body for word in (b"secret", b"v1beta1")), request
        assert proxied.status == 200 or direct.status != 200, request
    assert min(revealing, answered) > 100
