"""A repository that `fix` has rewritten, through an upgrade."""

import json

import pytest
import yaml

from tests.support.argo import Calls, installed
from tests.support.clients import SHIPPED, cli
from tests.support.manifests import config_map
from tests.support.old_manifests import OLD

KINDS = "ing.networking.k8s.io,roles,rolebindings,pc,crds,validatingwebhookconfigurations"


def uids(cluster):
    items = json.loads(cluster.kubectl("get", KINDS, "-ojson").stdout)["items"]
    return {(item["kind"], item["metadata"]["name"]): item["metadata"]["uid"] for item in items}


@pytest.mark.extended
def test_it_syncs_from_1_21_to_1_22_and_every_object_keeps_its_uid(serve):
    wanted = "Ingress", "Role", "RoleBinding", "PriorityClass", "ValidatingWebhookConfiguration"
    items = [each for each in OLD["1.21.2", "1.21.2"] if "v1beta1" in each["apiVersion"]]
    crds = (each for each in items if each["kind"] == "CustomResourceDefinition")
    crd = next(each for each in crds if "scope" in each["spec"])  # kubectl demands that field
    items = [crd, *(each for each in items if each["kind"] in wanted)]
    with installed("1.21.2", "1.22.4") as argo:
        cluster = argo.sandbox
        argo.push(
            {f"shop/{number}.yaml": yaml.safe_dump(item) for number, item in enumerate(items)}
        )
        argo.add("shop")
        calls = Calls(cluster)
        proxy = serve(cluster, SHIPPED)
        with argo.controller(proxy.kubeconfig):
            argo.sync("shop")
            before = uids(cluster)
            cli("fix", "-t1.22", "--write", "--allow-group-change", argo.repository)
            argo.push({})
            argo.sync("shop")
        cli("plan", f"--kubeconfig={cluster.kubeconfig()}", SHIPPED)
        argo.upgrade_kubernetes("1.22.4")
        with argo.controller(proxy.kubeconfig):
            argo.push({"shop/new.json": config_map("new")})
            argo.sync("shop")
        assert (uids(cluster), calls.deleted()) == (before, [])
