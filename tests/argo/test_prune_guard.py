"""The prune guard under real Argo CD. Each promise has a control that loses the object."""

import json
import re
from contextlib import ExitStack

import pytest

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.support.argo import GROUP, IN_CLUSTER, LATEST, OLDER, Calls, chart_files, installed
from tests.support.clients import SHIPPED, cli, metric, report_of, shell
from tests.support.fleet import SECRETS, by_token, cluster_secret
from tests.support.manifests import (
    CRDS,
    OLD_INGRESS,
    backdate,
    config_map,
    crd,
    create,
    custom,
    gated,
    install,
)
from tests.support.marks import in_test_all

REFUSED = "refused by pruneGuard"
UNSERVED = {"name": "v1beta1", "served": False}
METHODS = {"client": [], "server": ["ServerSideApply=true"], "replace": ["Replace=true"]}


class App:
    """An Application whose chart has a ConfigMap, and a Thing in a group of its own."""

    def __init__(self, argo, name, cluster=None, namespace="argocd", removed=False):
        self.argo, self.name, self.cluster = argo, name, cluster or argo.sandbox
        self.group, self.removed = f"{name}.test", removed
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

    def uid(self, version="v1"):
        path = f"/apis/{self.group}/{version}/namespaces/default/things/a"
        status, body = self.cluster.request("GET", path)
        return json.loads(body)["metadata"]["uid"] if status == 200 else None

    def status(self):
        return json.loads(self.argo.sandbox.request("GET", f"{self.path}/{self.name}")[1]).get(
            "status", {}
        )

    def is_synced(self):
        status = self.status()
        phase = status.get("operationState", {}).get("phase")
        return (status.get("sync", {}).get("status"), phase) == ("Synced", "Succeeded")

    def refresh(self):
        change = {"metadata": {"annotations": {"argocd.argoproj.io/refresh": "hard"}}}
        self.argo.sandbox.request("PATCH", f"{self.path}/{self.name}", change)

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


def every_kind_of_application(argo, prefix):
    apps = [
        App(argo, f"{prefix}-{method}-{int(removed)}", removed=removed).add(options=options)
        for method, options in METHODS.items()
        for removed in (False, True)
    ]
    create(argo.sandbox, "/api/v1/namespaces", {"metadata": {"name": prefix}})
    argo.sandbox.request(
        "PATCH", f"{GROUP}/appprojects/default", {"spec": {"sourceNamespaces": ["*"]}}
    )
    return [
        *apps,
        App(argo, f"{prefix}-several").add(several=True),
        App(argo, f"{prefix}-elsewhere", namespace=prefix).add(),
        App(argo, f"{prefix}-migrated", removed=True).add(options=METHODS["server"]),
    ]


def forget(apps):
    for app in apps:
        path = f"{app.path}/{app.name}"
        app.argo.sandbox.request("PATCH", path, {"metadata": {"finalizers": None}})
        app.argo.sandbox.request("DELETE", path)


def migrate(app):
    cluster = app.cluster
    backdate(cluster, f"things.{app.group}")
    flags = f"--kubeconfig={cluster.kubeconfig()}", "--write", "--allow-incomplete"
    cli("migrate", "crds", f"things.{app.group}", *flags)


@pytest.mark.parametrize("version", [LATEST, in_test_all(OLDER)])
def test_a_gated_object_is_kept_and_each_way_out_works(serve, version):
    """The older Argo CD tracks by a label, and the latest by an annotation."""
    flags = {"application-namespaces": "*"}
    with installed("1.34.3" if version == LATEST else "1.29.4", version=version) as argo:
        cluster, proxies = argo.sandbox, []
        apps = every_kind_of_application(argo, "control")
        direct = cluster.kubeconfig("direct")
        _, controller = live_through_the_drop(argo, apps, lambda: direct, **flags)
        with controller:
            assert [app.settled() for app in apps] == [None] * len(apps)
        forget(apps)

        def start():
            proxies.append(serve(cluster, SHIPPED))
            return proxies[-1].kubeconfig

        apps = every_kind_of_application(argo, "guarded")
        before, controller = live_through_the_drop(
            argo, apps, start, lambda: migrate(apps[-1]), **flags
        )
        with controller:
            assert [app.settled() for app in apps] == before
            refused = {
                r["application"].rpartition("/")[2]: r
                for r in report_of(proxies[-1])["refused_deletes"]
            }
            assert refused.keys() == {app.name for app in apps}
            assert metric(proxies[-1], "refused_deletes_total", rule="prune") >= len(apps)

            mended, by_hand, deleted = apps[:3]
            wanted = re.search(r"render \S+/(\w+)\.", refused[mended.name]["next_step"])[1]
            mended.render(mended.thing(wanted))
            shell(refused[by_hand.name]["next_step"].split("`")[1], cluster)
            cluster.request("DELETE", f"{deleted.path}/{deleted.name}")
            for app in (mended, by_hand):
                app.refresh()
                argo.until(lambda app=app: app.status()["sync"]["status"] == "Synced", app.status)
            argo.until(lambda: not deleted.uid())
            assert (mended.uid(), by_hand.uid()) == (before[0], None)


def test_what_is_wanted_goes_through(argo, serve):
    cluster = argo.sandbox
    either, current, hook, forced, moved = apps = [
        App(argo, name) for name in ("either", "current", "hook", "forced", "moved")
    ]

    def in_either(app, **annotations):
        old = gated(f"{app.group}/v1beta1", app.thing(**annotations))
        return old.replace(
            "{{ end }}", f"{{{{ else }}}}\n{app.thing('v1', **annotations)}\n{{{{ end }}}}"
        )

    force = {"argocd.argoproj.io/sync-options": "Replace=true,Force=true"}
    either.add(in_either(either))
    current.add(current.thing("v1"))
    hook.add(in_either(hook, **{"argocd.argoproj.io/hook": "PreSync"}))
    forced.add(in_either(forced, **force))
    moved.add(moved.thing())
    proxy = serve(cluster, SHIPPED)

    def change_only_its_version():
        with argo.controller(proxy.kubeconfig):
            moved.render(moved.thing("v1"))
            argo.sync(*(app.name for app in apps))
        migrate(moved)

    before, controller = live_through_the_drop(
        argo, apps, lambda: proxy.kubeconfig, change_only_its_version
    )
    with controller:
        for app in (current, moved):
            app.render()
        argo.push(
            {f"{app.name}/templates/more.json": config_map(f"more-{app.name}") for app in apps}
        )
        argo.sync(*(app.name for app in apps))
    after = [app.uid() for app in apps]
    assert (after[0], after[1], after[4]) == (before[0], None, None)
    assert after[2] not in (before[2], None)
    assert after[3] not in (before[3], None)
    assert proxy.events("delete_refused") == []


def test_on_a_remote_cluster(argo, serve):
    hub, covered = argo.sandbox, (SHIPPED, "--remote-cluster=*")
    with Sandbox("1.34.3") as spoke, spoke.garbage_collector(spoke.kubeconfig()):
        create(hub, SECRETS, cluster_secret("spoke", spoke.url, by_token(spoke)))
        for name, start, route in (
            ("far-control", lambda: hub.kubeconfig("direct"), {}),
            ("far", lambda: serve(hub, *covered).kubeconfig, {"context": "argocd-settings"}),
        ):
            app = App(argo, name, spoke).add(destination={"name": "spoke"})
            (before,), controller = live_through_the_drop(argo, [app], start, **route)
            with controller:
                assert app.settled() == (before if route else None)
            forget([app])


def test_force_does_not_delete_a_crd_whose_objects_another_application_has(argo, serve):
    cluster, proxy = argo.sandbox, serve(argo.sandbox, SHIPPED)
    force = {"annotations": {"argocd.argoproj.io/sync-options": "Force=true"}}
    for name, kubeconfig in (("lost", cluster.kubeconfig("direct")), ("held", proxy.kubeconfig)):
        app, holder = App(argo, name), f"{name}-crd"

        def release(*versions, extra=force, app=app, holder=holder):
            document = crd(app.group, "Thing", *versions)
            argo.push({f"{holder}/crd.json": document | {"metadata": document["metadata"] | extra}})

        with argo.controller(kubeconfig):
            release("v1beta1", "v1")
            argo.add(holder)
            argo.sync(holder)
            argo.push({f"{name}/a.json": app.thing("v1")})
            argo.add(name)
            argo.sync(name)
            before = app.uid()
            release("v1")
            argo.compare(holder)
            if name == "lost":
                argo.until(lambda app=app, before=before: app.uid() != before)
                argo.forget(name, holder)
                continue
            argo.until(lambda holder=holder: REFUSED in json.dumps(argo.status(holder)))
            assert app.uid() == before
            release("v1", "v1beta1", extra={})
            argo.sync(holder)
            shell(report_of(proxy)["refused_deletes"][0]["next_step"].split("`")[1], cluster)
            release("v1", extra={})
            argo.sync(holder, name)
            assert app.uid() == before


def test_over_an_upgrade_of_kubernetes(serve):
    with installed("1.21.2", "1.22.4") as argo:
        cluster = argo.sandbox
        groups = {"lost": "networking.k8s.io", "kept": "networking.k8s.io", "moved": "extensions"}
        for name, group in groups.items():
            ingress = OLD_INGRESS.replace("name: shop", f"name: {name}")
            template = gated(f"{group}/v1beta1/Ingress", ingress.replace("extensions", group))
            argo.push(chart_files(name, json.dumps(config_map(name)), template))

        def uid(name):
            return cluster.kubectl(
                "get", f"ingress/{name}", "-ojsonpath={.metadata.uid}", check=False
            ).stdout

        argo.add(*groups)
        with argo.controller(cluster.kubeconfig("direct")):
            argo.sync(*groups)
        before = uid("kept"), uid("moved")
        argo.upgrade_kubernetes("1.22.4")
        guarded, control = Calls(cluster), Calls(cluster, "direct")
        with argo.controller(serve(cluster, SHIPPED).kubeconfig):
            argo.compare(*groups)
            argo.until(lambda: all(REFUSED in json.dumps(argo.status(n)) for n in ("lost", "kept")))
            # Its tracking annotation names the old group, so Argo CD does not try to prune it.
            argo.sync("moved")
        argo.forget("kept", "moved")
        with argo.controller(cluster.kubeconfig("direct")):
            argo.push({"lost/templates/more.json": config_map("more")})
            argo.compare("lost")
            argo.until(lambda: not uid("lost"))
        assert all(before)
        assert (uid("kept"), uid("moved")) == before
        assert (guarded.deleted(), control.deleted()) == ([], ["ingresses/lost"])
