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


POLICY = "helm.sh/resource-policy"
PRUNE = "kustomize.toolkit.fluxcd.io/prune"
OPTIONS = "argocd.argoproj.io/sync-options"


@pytest.mark.parametrize(
    ("key", "value", "as_annotation", "as_label"),
    [
        (POLICY, "keep", ["Helm"], []),
        (POLICY, "Keep", [], []),
        (POLICY, "keep ", [], []),
        (PRUNE, "Disabled", ["Flux"], ["Flux"]),
        (PRUNE, "enabled", [], []),
        (OPTIONS, "Replace=true, Prune=false", ["Argo CD"], []),
        (OPTIONS, "Prune=confirm", ["Argo CD"], []),
        (OPTIONS, "Prune=False", [], []),
        (OPTIONS, "Delete=false", [], []),
        ("helm.sh/hook", "pre-install", ["Helm", "Argo CD"], []),
        ("helm.sh/hook", "crd-install", ["Helm"], []),
        ("argocd.argoproj.io/hook", "PreSync", ["Argo CD"], []),
        ("argocd.argoproj.io/hook", "Skip", [], []),
    ],
)
def test_who_leaves_an_object_behind(key, value, as_annotation, as_label):
    """As the sources of Helm, Flux and Argo CD have it."""

    def leavers(written):
        leaves = {
            "Helm": written.is_left_by_helm,
            "Flux": written.is_left_by_flux,
            "Argo CD": written.is_left_by_argo_cd,
        }
        return [name for name in leaves if leaves[name]]

    assert leavers(Written(annotations={key: value})) == as_annotation
    assert leavers(Written(labels={key: value})) == as_label
