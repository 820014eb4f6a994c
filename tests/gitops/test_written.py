import pytest

from kube_discovery_proxy.gitops.written import ERASED, WRITTEN_AS, Written

APPLIED = {"kubectl.kubernetes.io/last-applied-configuration": '{"apiVersion": "a/applied"}'}


def entry(version, manager="argocd-controller", operation="Update", time="1"):
    return {"apiVersion": version, "manager": manager, "operation": operation, "time": time}


@pytest.mark.parametrize(
    ("annotations", "entries", "version"),
    [
        (APPLIED, [entry("a/server", operation="Apply"), entry("a/later", time="2")], "a/server"),
        (APPLIED, [entry("a/patched")], "a/applied"),
        ({}, [entry("a/new", "argocd", time="2"), entry("a/old")], "a/new"),
        ({}, [entry("a/other", "kubectl")], ERASED),
        ({}, [], ERASED),
        (dict.fromkeys(APPLIED, "[]"), [entry("a/patched")], "a/patched"),
        ({WRITTEN_AS: "a/noted 1"}, [entry("a/moved", operation="Apply")], "a/noted"),
        ({WRITTEN_AS: "a/noted 1"}, [entry("a/since", time="2")], "a/since"),
    ],
)
def test_the_version_in_which_argo_cd_last_wrote(annotations, entries, version):
    assert Written(annotations, None, entries).api_version == version


@pytest.mark.parametrize(
    ("annotations", "labels", "applications"),
    [
        ({"argocd.argoproj.io/tracking-id": "shop:a/B:c/d"}, {"x": "y"}, [("", "shop")]),
        ({"argocd.argoproj.io/tracking-id": "team_shop:a/B:c/d"}, None, [("team", "shop")]),
        (None, {"mine": "b", "app.kubernetes.io/instance": "a"}, [("", "a"), ("", "b")]),
    ],
)
def test_who_may_track_an_object(annotations, labels, applications):
    assert Written(annotations, labels).applications == applications
