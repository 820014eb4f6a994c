"""The lifecycle table, held to the warnings of real servers with every beta API on."""

import re

import pytest

from kube_discovery_proxy.apis.lifecycle import TABLE, follow
from kube_discovery_proxy.apis.names import Api, Kind
from kube_discovery_proxy.apis.release import Release, reached
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.support.clients import call

pytestmark = pytest.mark.extended

WARNING = re.compile(
    r"(\w+) is deprecated in v([\d.]+)\+(?:, unavailable in v([\d.]+)\+)?"
    r'(?:; use (\S+)/(\S+) (\w+))?"'
)


def served_apis(config):
    groups = call(config, "GET", "/apis").json()["groups"]
    versions = [(g["name"], v["version"]) for g in groups for v in g["versions"]]
    for group, version in [("", "v1"), *versions]:
        path = f"/apis/{group}/{version}" if group else f"/api/{version}"
        for entry in call(config, "GET", path).json()["resources"]:
            if "/" not in entry["name"]:
                yield Api(group, version, entry["name"]), path, entry


@pytest.mark.parametrize("release", ["1.21.2", "1.22.4", "1.29.4", "1.34.3"])
def test_the_table_says_what_the_server_says(release):
    server = Release.parse(release)
    warned = 0
    with Sandbox(
        release, "--runtime-config=api/beta=true", "--feature-gates=AllBeta=true"
    ) as cluster:
        for api, path, entry in served_apis(cluster.kubeconfig()):
            # Reviews can only be created. Even an empty body gets the warning.
            method = "GET" if "list" in entry["verbs"] else "POST"
            scope = "/namespaces/default" if entry["namespaced"] else ""
            reply = call(cluster.kubeconfig(), method, f"{path}{scope}/{api.resource}")
            said = WARNING.search(reply.headers.get("Warning", ""))
            row = TABLE.get(api)
            assert not (row and reached(row.removed_in, server)), api
            assert bool(said) == bool(row and reached(row.deprecated_in, server)), api
            if said:
                warned += 1
                dates = (str(row.deprecated_in), row.removed_in and str(row.removed_in))
                assert (row.kind, *dates) == said.groups()[:3], api
                if said[4]:  # servers name IngressClassList for IngressClass
                    named = Kind(said[4], said[5], said[6].removesuffix("List"))
                    assert follow(row.replacement, (1, 99)) == follow(named, (1, 99)), api
    assert warned >= 2
