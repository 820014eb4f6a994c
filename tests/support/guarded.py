"""Objects and Applications as the prune guard meets them."""

from tests.support.manifests import application

TRACKING = "argocd.argoproj.io/tracking-id"
ALLOW = "kube-discovery-proxy/allow-delete"
FORCE = {"argocd.argoproj.io/sync-options": "Replace=true, Force=true"}
WIDGET = "ex.io/v1/Widget/a"
CRD = "apiextensions.k8s.io/v1/CustomResourceDefinition/widgets.ex.io"
HELM_OWNED = {"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": "default"}
FLUX_OWNED = {
    "kustomize.toolkit.fluxcd.io/name": "shop",
    "kustomize.toolkit.fluxcd.io/namespace": "default",
}


def written(version="v1alpha1", annotations=None, manager="argocd-controller", **more):
    """The metadata of a Widget that the Application `shop` tracks."""
    entry = {"manager": manager, "operation": "Apply", "apiVersion": f"ex.io/{version}"}
    tracked = {TRACKING: "shop:ex.io/Widget:default/a"} | (annotations or {})
    return {"annotations": tracked, "managedFields": [entry], **more}


def owner(*objects, namespace="default", marked=True, metadata=None, operation=None, **options):
    """The Application `shop`. Its objects are marked for pruning, unless `marked` is false."""
    item = application("shop", *objects, **{"source": "Helm"} | options)
    item["metadata"] |= {"namespace": namespace} | (metadata or {})
    item["status"]["controllerNamespace"] = namespace
    for entry in item["status"]["resources"]:
        entry |= {"requiresPruning": marked, "status": "OutOfSync"}
        if entry["kind"] == "CustomResourceDefinition":
            del entry["namespace"]
    return item | ({"operation": operation} if operation else {})


def allowing(text):
    return {"annotations": {ALLOW: text}}


def sync_of(*names, kind="Widget", group="ex.io", automated=False):
    resources = [{"group": group, "kind": kind, "name": name} for name in names]
    return {"initiatedBy": {"automated": automated}, "sync": {"resources": resources}}
