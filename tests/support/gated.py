"""An Application whose chart renders an object only while an old version is offered."""

import json
from contextlib import ExitStack

from tests.support.argo import GROUP, IN_CLUSTER, REFRESH, chart_files
from tests.support.manifests import CRDS, config_map, crd, create, custom, gated, install

REFUSED = "refused by pruneGuard"
UNSERVED = {"name": "v1beta1", "served": False}


class App:
    """An Application whose chart has a ConfigMap, and a Thing in a group of its own."""

    def __init__(self, argo, name, cluster=None, namespace="argocd", removed=False):
        self.argo = argo
        self.name = name
        self.cluster = cluster or argo.sandbox
        self.group = f"{name}.test"
        self.removed = removed
        self.path = f"{GROUP.replace('/argocd', f'/{namespace}')}/applications"

    def thing(self, version="v1beta1", **annotations):
        item = custom(f"{self.group}/{version}/Thing", "a", spec={"size": 1})
        if annotations:  # an empty mapping would stay OutOfSync under server-side apply
            item["metadata"]["annotations"] = annotations
        return json.dumps(item, indent=1)

    def render(self, *templates):
        self.argo.push(chart_files(self.name, json.dumps(config_map(self.name)), *templates))

    def add(self, template=None, options=(), destination=IN_CLUSTER, several=False):
        install(self.cluster, self.group, "Thing", "v1", "v1beta1")
        self.render(template or gated(f"{self.group}/v1beta1", self.thing()))
        source = {"repoURL": self.argo.repository.as_uri(), "targetRevision": "main"}
        sources = [source | {"path": self.name}, source | {"ref": "values"}]
        policy = {"automated": {"prune": True, "selfHeal": True}, "syncOptions": list(options)}
        spec = {"project": "default", "destination": {"namespace": "default", **destination}}
        spec |= {"sources": sources} if several else {"source": sources[0]}
        spec["syncPolicy"] = policy | {"retry": {"limit": 1, "backoff": {"duration": "1s"}}}
        item = custom("argoproj.io/v1alpha1/Application", self.name, spec=spec)
        item["metadata"]["finalizers"] = ["resources-finalizer.argocd.argoproj.io"]
        create(self.argo.sandbox, self.path, item)
        return self

    def drop(self):
        versions = crd(self.group, "Thing", "v1", *[UNSERVED] * (not self.removed))["spec"]
        self.cluster.request("PATCH", f"{CRDS}/things.{self.group}", {"spec": versions})
        self.cluster.apiserver.wait_for(lambda: self.uid("v1beta1") is None)

    @property
    def object_path(self):
        return f"/apis/{self.group}/v1/namespaces/default/things/a"

    def uid(self, version="v1"):
        path = f"/apis/{self.group}/{version}/namespaces/default/things/a"
        status, body = self.cluster.request("GET", path)
        return json.loads(body)["metadata"]["uid"] if status == 200 else None

    def read(self):
        return json.loads(self.argo.sandbox.request("GET", f"{self.path}/{self.name}")[1])

    def status(self):
        return self.read().get("status", {})

    def is_synced(self):
        status = self.status()
        phase = status.get("operationState", {}).get("phase")
        return (status.get("sync", {}).get("status"), phase) == ("Synced", "Succeeded")

    def refresh(self):
        change = {"metadata": {"annotations": {REFRESH: "hard"}}}
        self.argo.sandbox.request("PATCH", f"{self.path}/{self.name}", change)

    def stop_syncing(self):
        """Turn its automatic syncs off, and wait until none is under way or about to begin."""
        change = {"spec": {"syncPolicy": {"automated": None}}}
        self.argo.sandbox.request("PATCH", f"{self.path}/{self.name}", change)
        self.refresh()

        def is_at_rest():
            item = self.read()
            return (
                REFRESH not in item["metadata"].get("annotations", {}) and "operation" not in item
            )

        self.argo.until(is_at_rest, self.status)

    def settled(self):
        """Wait until the object is pruned, or the prune is refused. Gives its uid."""
        self.argo.until(lambda: not self.uid() or REFUSED in json.dumps(self.status()), self.status)
        return self.uid()


def live_through_the_drop(argo, apps, start, meanwhile=lambda: None, **flags):
    """Sync, drop the version, and start a new controller, as in a new pod. Gives the uids."""
    with argo.controller(start(), **flags):
        for app in apps:
            argo.until(app.is_synced, app.status)
    before = [app.uid() for app in apps]
    meanwhile()
    for app in apps:
        app.drop()
    controller = ExitStack()
    controller.enter_context(argo.controller(start(), **flags))
    for app in apps:
        app.refresh()
    return before, controller
