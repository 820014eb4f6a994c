"""A release that drops a version and its webhook, under self-heal and an ApplicationSet."""

import json
import time

import pytest
import yaml

from tests.support import argo as argos
from tests.support.argo import GROUP, IN_CLUSTER, REVISION_CACHE_SECONDS, Calls
from tests.support.clients import cli, cli_json, shell
from tests.support.manifests import CRDS, backdate, crd, custom
from tests.support.vendor import TEXT, release, steps, version
from tests.support.webhook import Webhook, renaming

NAME = "widgets.hook.test"
MANIFEST = """apiVersion: hook.test/v1beta1
kind: Widget
metadata:
  name: a
spec:
  size: 1
  # Only for the old shop.
  uriSANs: old.example # until May
"""
BETA = version("v1beta1", uriSANs=TEXT)
STABLE = version("v1", uris=TEXT)


def generated(argo):
    """`root` has an ApplicationSet, which makes `crds` and `shop`."""
    spec = argo.spec("{{name}}", {"namespace": "default", **IN_CLUSTER})
    spec["syncPolicy"]["syncOptions"] = ["ServerSideApply=true"]
    generators = [{"list": {"elements": [{"name": "crds"}, {"name": "shop"}]}}]
    template = {"metadata": {"name": "{{name}}"}, "spec": spec}
    own = {"generators": generators, "template": template}
    own["preservedFields"] = {"annotations": ["example.com/team"]}
    return custom("argoproj.io/v1alpha1/ApplicationSet", "all", spec=own)


@pytest.mark.extended
def test_the_printed_steps_hold_and_git_can_then_remove_a_renamed_field(tmp_path):
    with argos.installed("1.34.3") as argo:
        cluster = argo.sandbox
        account = argos.service_account(cluster)
        flag = f"--kubeconfig={cluster.kubeconfig('direct')}"
        coming = crd("hook.test", "Widget", STABLE)
        goal = f"--crds={release(tmp_path, coming)}"

        def widget():
            return json.loads(cluster.kubectl("get", "widgets.v1.hook.test/a", "-ojson").stdout)

        def due(code):
            return steps(cli("plan", flag, goal, code=code).stdout)

        def push(files):
            argo.push(files)
            time.sleep(REVISION_CACHE_SECONDS)

        with (
            Webhook(cluster, convert=renaming("uriSANs", "uris")) as webhook,
            argo.generator(account),
            argo.controller(account),
        ):
            # As an injector does, another manager has set the webhook's certificate.
            webhook.install(crd("hook.test", "Widget", BETA, STABLE))
            first = crd("hook.test", "Widget", BETA, STABLE)
            first["spec"]["conversion"] = webhook.conversion
            del first["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"]
            push({"crds/a.json": first, "shop/a.yaml": MANIFEST, "root/a.json": generated(argo)})
            argo.add("root", namespace="argocd")
            argo.until(lambda: cluster.request("GET", f"{GROUP}/applications/shop")[0] == 200)
            argo.sync("root", "crds", "shop")
            before = widget()
            calls = Calls(cluster, argos.CONTROLLER)

            (item,) = cli_json("migrate", "crds", NAME, "--store=v1", flag, code=3)["items"]
            assert item["state"] == "refused"
            (fix,) = due(3)[2]
            shell(fix, cwd=argo.repository)
            text = (argo.repository / "shop/a.yaml").read_text()
            assert "  # Only for the old shop.\n  uris: old.example # until May\n" in text
            push({})
            argo.sync("shop")

            left = due(3)
            assert min(left) == 4
            *pauses, migrate = left[4]
            for command in pauses:
                shell(command)
            time.sleep(3)  # in which the ApplicationSet would take the pause off
            backdate(cluster, NAME)
            shell(migrate)

            commands = due(0)[5]
            resumes = [command for command in commands if command.endswith("skip-reconcile-")]
            for command in commands[: -len(resumes)]:
                shell(command)
            time.sleep(3)  # in which self-heal would put the webhook back
            push({"crds/a.json": coming})
            for command in resumes:
                shell(command)
            argo.sync("root", "crds", "shop")
            webhook.set("down")

            spec = json.loads(cluster.request("GET", f"{CRDS}/{NAME}")[1])["spec"]
            assert (len(spec["versions"]), spec["conversion"]) == (1, {"strategy": "None"})
            assert widget()["metadata"]["uid"] == before["metadata"]["uid"]
            assert widget()["spec"] == before["spec"] == {"size": 1, "uris": "old.example"}
            manifest = yaml.safe_load(text)
            del manifest["spec"]["uris"]
            push({"shop/a.yaml": manifest})
            argo.sync("shop")
            assert (widget()["spec"], calls.deleted()) == ({"size": 1}, [])
            assert cli_json("plan", flag)["findings"] == []

            # A release whose CRD is refused leaves the install half made.
            coming["spec"]["scope"] = "Cluster"
            push({"crds/a.json": coming})
            argo.refresh("crds")
            argo.until(lambda: argo.phase("crds") == "Failed")
            (found,) = cli_json("plan", flag, code=3)["findings"]
            assert found["action"] == f"Finish the install of {NAME}"
