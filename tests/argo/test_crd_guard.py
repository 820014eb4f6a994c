"""No CRD that has objects is deleted by real Argo CD, and what is wanted still finishes."""

import json
import re

import pytest

from tests.support.argo import CONTROLLER, Calls, service_account
from tests.support.clients import SHIPPED
from tests.support.manifests import CRDS, config_map, crd, create, custom
from tests.support.meddling import failing_reads


class Vendor:
    """An Application with a CRD that Argo CD tracks, since its manifest has a namespace."""

    def __init__(self, argo, name, retries=0, **annotations):
        self.argo = argo
        self.name = name
        self.group = f"{name}.test"
        self.things = f"/apis/{self.group}/v1/namespaces/default/things"
        self.crd = crd(self.group, "Thing", "v1")
        self.crd["metadata"] |= {"namespace": "default", "annotations": annotations}
        argo.push({f"{name}/crd.json": self.crd, f"{name}/map.json": config_map(name)})
        argo.add(name, cascade=True, retries=retries)

    def make_by_hand(self):
        def phase():
            return self.argo.phase(self.name)

        # Argo CD fails a sync in which a new CRD is slow to be established, as on a busy machine.
        self.argo.until(lambda: phase() in ("Succeeded", "Failed"))
        for _ in range(10):
            if phase() == "Failed":
                self.argo.sync_by_hand(self.name)
        self.argo.sync(self.name)
        self.argo.until(lambda: self.argo.sandbox.request("GET", self.things)[0] == 200)
        create(self.argo.sandbox, self.things, custom(f"{self.group}/v1/Thing", "a"))

    def drop_crd(self):
        self.argo.push({f"{self.name}/crd.json": None})
        self.argo.refresh(self.name)

    def has_object(self):
        return self.argo.sandbox.request("GET", f"{self.things}/a")[0] == 200

    def has_crd(self):
        return self.argo.sandbox.request("GET", f"{CRDS}/things.{self.group}")[0] == 200


def test_a_crd_that_leaves_git_stays_and_each_way_out_works(argo, serve):
    cluster = argo.sandbox
    with argo.controller(service_account(cluster)):
        control = Vendor(argo, "control")
        control.make_by_hand()
        control.drop_crd()
        argo.until(lambda: not control.has_object())

    proxy = serve(cluster, SHIPPED, kubeconfig=service_account(cluster))
    with argo.controller(proxy.kubeconfig):
        vendors = [Vendor(argo, name) for name in ("back", "annotated", "chosen")]
        hook = Vendor(argo, "hook", **{"argocd.argoproj.io/hook": "PreSync"})
        for vendor in (*vendors, hook):
            vendor.make_by_hand()
        calls = Calls(cluster, CONTROLLER)  # from now on, each CRD has an object
        for vendor in vendors:
            vendor.drop_crd()
        advice = [argo.refusal(vendor.name) for vendor in vendors]
        assert argo.sync_by_hand(hook.name) != "Succeeded"
        assert calls.deleted() == []

        back, annotated, chosen = vendors
        hook.crd["metadata"]["annotations"] = {"a": "b"}
        argo.push({"back/crd.json": back.crd, "hook/crd.json": hook.crd})
        argo.sync(back.name)
        assert argo.sync_by_hand(hook.name) == "Succeeded"
        key, value = re.search(r"with (\S+): (\S+) and sync", advice[1]).groups()
        argo.change(annotated.name, {"metadata": {"annotations": {key: value}}})
        argo.sync_by_hand(annotated.name)
        only = {"group": "apiextensions.k8s.io", "kind": "CustomResourceDefinition"}
        argo.compare(chosen.name)
        argo.sync_by_hand(chosen.name, only | {"name": f"things.{chosen.group}"})
        argo.until(lambda: not (annotated.has_crd() or chosen.has_crd()))
    assert back.has_object()
    assert hook.has_object()


@pytest.mark.extended
def test_a_commit_that_removes_a_crd_with_its_objects_and_a_teardown_finish(argo, serve):
    cluster = argo.sandbox
    proxy = serve(cluster, SHIPPED, kubeconfig=service_account(cluster))
    with argo.controller(proxy.kubeconfig):
        removed, torn_down = vendors = [Vendor(argo, name, 4) for name in ("removed", "torn")]
        argo.sync("removed", "torn")
        for vendor in vendors:
            things = [custom(f"{vendor.group}/v1/Thing", name) for name in "abcdefghij"]
            argo.push({f"{vendor.name}/things.yaml": "\n---\n".join(map(json.dumps, things))})
        argo.sync("removed", "torn")
        argo.push({"removed/crd.json": None, "removed/things.yaml": None})
        argo.sync("removed")
        argo.forget("torn")
        argo.until(lambda: argo.application("torn").get("code") == 404)
    assert not removed.has_crd()
    assert not torn_down.has_object()
    assert proxy.events("delete_refused") == []


@pytest.mark.extended
def test_each_read_for_a_crd_fails_in_turn(argo, serve, tmp_path):
    cluster = argo.sandbox
    vendor = Vendor(argo, "unread", retries=100)
    reads = [
        f"{CRDS}/things.{vendor.group}",
        f"/apis/{vendor.group}/v1/things",
        "/apis/argoproj.io/v1alpha1/applications",
    ]
    failing = {reads[0]}
    with failing_reads(cluster, tmp_path, failing) as wired:
        proxy = serve(cluster, "--no-keep-in-use", kubeconfig=wired)
        with argo.controller(proxy.kubeconfig):
            vendor.make_by_hand()
            vendor.drop_crd()
            for path, word in zip(reads, ("written", "has objects", "allows"), strict=True):
                failing.add(path)
                failing.intersection_update({path})
                argo.until(lambda word=word: word in json.dumps(proxy.events("delete_undecided")))
            failing.clear()
            argo.until(lambda: proxy.events("delete_refused"))
    assert vendor.has_object()
