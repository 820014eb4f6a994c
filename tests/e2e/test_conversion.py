"""The fallback on an apiserver that tries every object before it fails a list, as 1.37 does."""

import pytest

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.support.clients import ARGO_CD, call
from tests.support.manifests import apply
from tests.support.webhook import Webhook, widget

pytestmark = pytest.mark.extended

FLAGS = "--feature-gates=AllowUnsafeMalformedObjectDeletion=true", "--request-timeout=4s"
LIST = "/apis/hook.test/v1/widgets?limit=500"


def test_a_list_that_times_out_or_fails_is_turned_aside(serve):
    with Sandbox("1.34.3", *FLAGS) as cluster, Webhook(cluster) as webhook:
        webhook.install()
        for name in "abc":
            apply(cluster, widget(name))
        for state, code in (("hanging", 504), ("down", 500)):
            webhook.set(state)
            webhook.forget_caches()
            assert call(cluster.kubeconfig(), "GET", LIST, ARGO_CD).status == code
            listed = call(serve(cluster).kubeconfig, "GET", LIST, ARGO_CD).json()
            versions = [item["apiVersion"] for item in listed.get("items", ())]
            assert versions == ["hook.test/v1beta1"] * 3, listed["message"]
