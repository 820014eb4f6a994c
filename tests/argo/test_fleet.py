"""A hub with a real Argo CD and a remote cluster, from blocked to clear by the printed commands."""

import re
import time

import pytest

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.support.argo import GROUP, IN_CLUSTER
from tests.support.clients import cli, cli_json, shell
from tests.support.fleet import by_token, cluster_secret, contexts
from tests.support.manifests import CRDS, backdate, crd, create, custom
from tests.support.planning import gaps_of
from tests.support.vendor import release, steps, version

NAME = "widgets.fleet.test"


@pytest.fixture(scope="module")
def spoke(installation):
    with Sandbox("1.29.4") as spoke:
        secret = cluster_secret("spoke", spoke.url, by_token(spoke, "direct"))
        create(installation.sandbox, "/api/v1/namespaces/argocd/secrets", secret)
        yield spoke


@pytest.mark.extended
def test_a_fleet_goes_from_blocked_to_clear(argo, spoke, tmp_path):
    hub = argo.sandbox
    clusters = {"hub": hub, "spoke": spoke}
    project = hub.request("GET", f"{GROUP}/appprojects/default")[1].replace(b'"default"', b'"shop"')
    hub.kubectl("create", "-f-", stdin=re.sub(rb'"resourceVersion":"\d+",', b"", project).decode())
    for cluster in clusters.values():
        create(cluster, CRDS, crd("fleet.test", "Widget", version("v1beta1"), version("v1")))
    time.sleep(1)
    argo.push(
        {
            f"{name}/a.json": custom("fleet.test/v1beta1/Widget", name, spec={"size": 1})
            for name in clusters
        }
    )
    argo.add("hub", destination=IN_CLUSTER)
    argo.add("spoke", destination={"name": "spoke"})
    argo.change("spoke", {"spec": {"project": "shop"}})
    goal = f"--crds={release(tmp_path / 'next', ('fleet.test', 'Widget', version('v1')))}"
    # The spoke has no context here, so it is reached by its Secret.
    at_hub = "plan", goal, f"--kubeconfig={contexts(tmp_path / 'hub', hub=hub)}"
    both = f"--kubeconfig={contexts(tmp_path / 'both', **clusters)}"

    with argo.controller(hub.kubeconfig("proxied")):
        argo.sync(*clusters)
        first = cli(*at_hub, code=3).stdout.partition("  Read")[0]
        assert "one cluster alone; --all-clusters" in " ".join(first.split())
        alone = cli_json("plan", goal, both, "--context=spoke", code=3)["coverage"]["gaps"]
        assert ["--hub-context" in gap["remedy"] for gap in alone] == [True]

        result = cli_json(*at_hub, "--all-clusters", code=3)
        assert [(c["name"], c["server"], c["outcome"]) for c in result["clusters"]] == [
            (name, cluster.url, "blocked") for name, cluster in clusters.items()
        ]
        owners = {
            (f["source"], p["cluster"], p.get("project"))
            for f in result["findings"]
            for p in f["places"]
        }
        assert {("managed_fields", "spoke", "shop"), ("applications", "hub", "default")} < owners
        assert ("stored_versions", "spoke", None) in owners
        assert len(result["findings"]) == len({source for source, _, _ in owners})
        share = cli_json(*at_hub, "--all-clusters", "--project=shop", code=3)
        assert {p["cluster"] for f in share["findings"] for p in f["places"]} == {"spoke"}
        assert [finding["source"] for finding in share["unowned"]] == ["stored_versions"]
        assert spoke.tokens["direct"] not in cli(*at_hub, "--all-clusters", "-ohtml", code=3).stdout

        for cluster in clusters.values():
            backdate(cluster, NAME)
        due = steps(cli(*at_hub, "--all-clusters", code=3).stdout)
        for command in due[2]:
            shell(command, cwd=argo.repository)
        argo.push({})
        argo.sync(*clusters)
        assert [re.search(r"--context=(\w+)", command)[1] for command in due[4]] == list(clusters)
        for command in due[4]:
            shell(command)
        assert cli(*at_hub, "--all-clusters").stdout.startswith("No API blocks the install")
        by_contexts = cli_json(
            "plan", goal, both, "--context=hub", "--context=spoke", "--hub-context=hub"
        )
        assert (by_contexts["coverage"]["read"]["applications"], gaps_of(by_contexts)) == (2, [])

    for name, cluster in clusters.items():
        cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", tmp_path / "next")
        assert (
            cluster.request("GET", f"/apis/fleet.test/v1/namespaces/default/widgets/{name}")[0]
            == 200
        )
