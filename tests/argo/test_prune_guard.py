"""The prune guard under real Argo CD. Each promise has a control that loses the object."""

import json
import re

import pytest

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.support.argo import (
    GROUP,
    LATEST,
    OLDER,
    Calls,
    chart_files,
    installed,
    service_account,
)
from tests.support.clients import SHIPPED, cli, documented, metric, report_of, shell
from tests.support.fleet import SECRETS, by_token, cluster_secret
from tests.support.gated import REFUSED, App, live_through_the_drop
from tests.support.manifests import (
    OLD_INGRESS,
    backdate,
    config_map,
    crd,
    create,
    gated,
)
from tests.support.marks import in_test_all

METHODS = {"client": [], "server": ["ServerSideApply=true"], "replace": ["Replace=true"]}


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
        cluster = argo.sandbox
        proxies = []
        apps = every_kind_of_application(argo, "control")
        direct = cluster.kubeconfig("direct")
        _, controller = live_through_the_drop(argo, apps, lambda: direct, **flags)
        with controller:
            assert [app.settled() for app in apps] == [None] * len(apps)
        forget(apps)

        def start():
            proxies.append(serve(cluster, SHIPPED, kubeconfig=service_account(cluster)))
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

            cli("report", "--url", proxies[-1].metrics_url, code=3)
            for app in apps[:7]:
                argo.refusal(app.name)
            held = shell(documented("deployment.md", "pruneGuard"), cluster).stdout
            assert all(f"argocd/{app.name}:" in held for app in apps[:7])

            follow_each_way_out(argo, apps[:7], refused)
            for app in apps[7:]:  # a sync that outlived its Application would begin a new hold
                app.stop_syncing()
            forget(apps[7:])
            argo.until(lambda: not report_of(proxies[-1])["refused_deletes"])
            assert [app.uid() for app in apps[:7]] == [*before[:3], None, None, None, None]


def follow_each_way_out(argo, apps, refused):
    """The first three keep their object, and the others let it go."""
    repaired, unpruned, rest_by_hand, by_kubectl, deleted, annotated, chosen = apps
    advice = {app: refused[app.name]["next_step"] for app in apps}

    repaired.render(repaired.thing(re.search(r"render \S+/(\w+)\.", advice[repaired])[1]))
    assert "set prune: false" in advice[unpruned]
    argo.change(unpruned.name, {"spec": {"syncPolicy": {"automated": {"prune": False}}}})
    argo.push({f"{unpruned.name}/templates/hotfix.json": config_map("hotfix")})
    argo.refresh(unpruned.name)
    argo.until(lambda: "hotfix" in argo.sandbox.kubectl("get", "configmaps").stdout)
    shell(advice[by_kubectl].split("`")[1], argo.sandbox)
    argo.sandbox.request("DELETE", f"{deleted.path}/{deleted.name}")
    key, value = re.search(r"with (\S+): (\S+) and sync", advice[annotated]).groups()
    argo.change(annotated.name, {"metadata": {"annotations": {key: value}}})
    argo.sync_by_hand(annotated.name)
    assert argo.sync_by_hand(chosen.name) == "Failed"
    thing = {"group": chosen.group, "kind": "Thing", "namespace": "default", "name": "a"}
    assert argo.sync_by_hand(chosen.name, thing) == "Succeeded"
    argo.compare(rest_by_hand.name)
    argo.change(rest_by_hand.name, {"spec": {"syncPolicy": {"automated": None}}})
    assert argo.sync_by_hand(rest_by_hand.name, prune=False) == "Succeeded"
    for app in (repaired, by_kubectl, annotated, chosen):
        app.refresh()
        argo.until(lambda app=app: app.status()["sync"]["status"] == "Synced", app.status)
    argo.until(lambda: not deleted.uid())


@pytest.mark.extended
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


@pytest.mark.extended
def test_on_a_remote_cluster_and_with_a_mistake_in_the_policy(argo, serve, tmp_path):
    hub = argo.sandbox
    covered = (SHIPPED, "--remote-cluster=*")
    with Sandbox("1.34.3") as spoke, spoke.garbage_collector(spoke.kubeconfig()):
        token = json.loads(service_account(spoke).read_text())["users"][0]["user"]["token"]
        config = by_token(spoke) | {"bearerToken": token}
        create(hub, SECRETS, cluster_secret("spoke", spoke.url, config))
        typo = tmp_path / "policy.yaml"
        typo.write_text("mode: prefered\nremoteClusters: [spoke]")
        mistaken = f"--config={typo}", "--observe-on-bad-policy"
        for name, start, route in (
            ("far-typo", lambda: serve(hub, *mistaken).kubeconfig, {"context": "argocd-settings"}),
            ("far-control", lambda: hub.kubeconfig("direct"), {}),
            ("far", lambda: serve(hub, *covered).kubeconfig, {"context": "argocd-settings"}),
        ):
            app = App(argo, name, spoke).add(destination={"name": "spoke"})
            (before,), controller = live_through_the_drop(argo, [app], start, **route)
            with controller:
                assert app.settled() == (before if route else None)
            forget([app])


@pytest.mark.extended
def test_force_does_not_delete_a_crd_whose_objects_another_application_has(argo, serve):
    cluster = argo.sandbox
    proxy = serve(argo.sandbox, SHIPPED)
    force = {"annotations": {"argocd.argoproj.io/sync-options": "Force=true"}}
    for name, kubeconfig in (("lost", cluster.kubeconfig("direct")), ("held", proxy.kubeconfig)):
        app = App(argo, name)
        holder = f"{name}-crd"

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
            shell(proxy.events("delete_refused")[0]["next_step"].split("`")[1], cluster)
            release("v1", extra={})
            argo.sync(holder, name)
            assert app.uid() == before


@pytest.mark.extended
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
        guarded = Calls(cluster)
        control = Calls(cluster, "direct")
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
