"""Argo CD, started while a conversion webhook fails."""

import json

import pytest

from kube_discovery_proxy import NAME
from kube_discovery_proxy.sandbox.process import free_port
from kube_discovery_proxy.sandbox.proxy import ProxyProcess
from tests.support import audit
from tests.support.argo import GROUP, Calls
from tests.support.clients import SHIPPED, cli, metric, report_of
from tests.support.fleet import SECRETS, b64, by_token, cluster_secret
from tests.support.manifests import apply, config_map, create
from tests.support.marks import in_test_all
from tests.support.webhook import Webhook, widget

SMALL_PAGES = {"ARGOCD_CLUSTER_CACHE_LIST_PAGE_SIZE": "3"}


class Scene:
    """Four Applications: with no Widget, with some in each version, and one to be deleted."""

    def __init__(self, argo, webhook, remote=False):
        self.argo = argo
        self.webhook = webhook
        self.cluster = argo.sandbox
        self.space = space = webhook.group.partition(".")[0]
        self.names = [f"{space}-{name}" for name in ("plain", "old", "new", "doomed")]
        self.plain, self.old, self.new, self.doomed = self.names
        webhook.install()
        create(self.cluster, "/api/v1/namespaces", {"metadata": {"name": space}})
        hook = config_map("hook", annotations={"argocd.argoproj.io/hook": "PreSync"})
        argo.push(
            {f"{self.plain}/{name}.json": config_map(name) for name in ("healed", "pruned")}
            | {f"{self.old}/{n}.json": self.widget(f"old-{n}") for n in range(5)}
            | {f"{self.old}/hook.json": hook}
            | {f"{self.new}/{n}.json": self.widget(f"new-{n}", "v1") for n in range(2)}
            | {f"{self.doomed}/a.json": self.widget("doomed")}
        )
        where = {"namespace": space}
        if remote:  # the same apiserver under its own address, and limited to one namespace
            secret = cluster_secret("spoke", self.cluster.url, by_token(self.cluster))
            secret["data"]["namespaces"] = b64(space.encode())
            create(self.cluster, SECRETS, secret)
            where["destination"] = {"name": "spoke"}
        argo.add(self.plain, self.old, self.new, **where)
        argo.add(self.doomed, cascade=True, **where)
        with argo.controller(self.cluster.kubeconfig("direct")):
            argo.sync(*self.names)

    def widget(self, name, version="v1beta1"):
        return widget(name, version, self.webhook.group, size=1)

    def path(self, name, version="v1beta1"):
        return f"/apis/{self.webhook.group}/{version}/namespaces/{self.space}/widgets/{name}"

    def break_webhook(self, state):
        self.webhook.set(state)
        self.webhook.forget_caches()

    def drift_is_healed(self, name):
        assert self.cluster.request("PATCH", self.path(name), {"spec": {"size": 2}})[0] == 200
        self.argo.until(lambda: b'"size":1' in self.cluster.request("GET", self.path(name))[1])

    def is_gone(self, name):
        return self.cluster.request("GET", self.path(name))[0] == 404

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.webhook.set("up")
        self.argo.clear()
        self.cluster.kubectl("delete", "crd", f"widgets.{self.webhook.group}")

    def live_through(self, calls, meanwhile=lambda: None):
        """A prune, drift and a deleted Application; then the webhook works, and there is more."""
        argo = self.argo
        cluster = self.cluster
        argo.push({f"{self.plain}/pruned.json": None})
        argo.sync(self.plain, self.old)
        cluster.request("DELETE", f"/api/v1/namespaces/{self.space}/configmaps/healed")
        argo.until(lambda: "configmaps/healed" in calls.objects("create"))
        self.drift_is_healed("old-4")
        argo.sync(self.old)
        cluster.request("DELETE", f"{GROUP}/applications/{self.doomed}")
        argo.until(lambda: "widgets/doomed" in calls.deleted())
        meanwhile()
        argo.push({f"{self.new}/1.json": None})
        argo.until(lambda: self.is_gone("new-1") and self.is_gone("doomed"))
        self.drift_is_healed("new-0")
        hooks = calls.objects("create").count("configmaps/hook")
        return hooks, calls.deleted(), set(calls.objects("create", "patch", "update"))


@pytest.fixture(scope="module")
def control(installation):
    """What Argo CD writes with no outage and no proxy."""
    cluster = installation.sandbox
    with Webhook(cluster, "control.test") as webhook, Scene(installation, webhook) as scene:
        calls = Calls(cluster, "direct")
        with installation.controller(cluster.kubeconfig("direct")):
            return scene.live_through(calls)


@pytest.mark.parametrize(
    ("state", "flags"),
    [
        ("down", []),
        in_test_all("hanging", ["--no-http2"]),
        in_test_all("failing", ["--remote-cluster=*"]),
    ],
)
def test_only_those_who_need_the_webhook_wait_for_it(argo, control, serve, state, flags):
    cluster = argo.sandbox
    remote = state == "failing"

    def then_it_is_mended():
        argo.compare(scene.new)
        assert f"conversion webhook for {state}.test/v1beta1" in argo.errors(scene.new)
        assert metric(proxy, "list_failing", kind="Widget", fallback="v1beta1") == 1
        table = cli("report", "--url", proxy.metrics_url).stdout
        assert f"Repair the conversion webhook of widgets.{state}.test" in " ".join(table.split())
        if state != "hanging":
            get = "get", f"widgets.v1.{state}.test", "-A", "-ojson"
            refused = cluster.kubectl(*get, kubeconfig=proxy.kubeconfig, check=False)
            assert "conversion webhook" in refused.stderr
        webhook.set("up")
        argo.until(lambda: proxy.events("list_failing_ended"))

    with Webhook(cluster, f"{state}.test") as webhook, Scene(argo, webhook, remote) as scene:
        scene.break_webhook(state)
        calls = Calls(cluster)
        proxy = serve(cluster, SHIPPED, *flags)
        route = {"context": "argocd-settings"} if remote else {}
        with argo.controller(proxy.kubeconfig, SMALL_PAGES, **route):
            argo.until(lambda: proxy.events("list_failing"))
            assert scene.live_through(calls, then_it_is_mended) == control
            assert f"{webhook.group}/v1/widgets" in audit.apis(calls.events(), "watch")
        pages = [event for event in calls.events() if "continue=" in event["requestURI"]]
        assert f"{webhook.group}/v1beta1/widgets" in audit.apis(pages)


def test_with_no_proxy_nothing_syncs_and_a_killed_proxy_takes_up_its_detour(argo, tmp_path):
    cluster = argo.sandbox
    with Webhook(cluster, "killed.test") as webhook, Scene(argo, webhook) as scene:
        scene.break_webhook("down")
        with argo.controller(cluster.kubeconfig("direct")):
            argo.compare(scene.plain)
            assert "conversion webhook" in argo.errors(scene.plain)

        flags = f"--kubeconfig={cluster.kubeconfig('proxied')}", f"--port={free_port()}", SHIPPED
        with ProxyProcess(tmp_path, *flags) as first, argo.controller(first.kubeconfig):
            argo.sync(scene.plain, scene.old)
            first.kill()
            with ProxyProcess(tmp_path, *flags) as second:
                argo.until(lambda: second.events("list_failing"))
                scene.drift_is_healed("old-0")


@pytest.mark.extended
def test_objects_in_two_versions_get_the_true_error_and_the_advice_works(argo, serve):
    cluster = argo.sandbox
    with Webhook(cluster, "mixed.test") as webhook, Scene(argo, webhook) as scene:
        definition = json.loads(cluster.request("GET", webhook.path)[1])
        for version in definition["spec"]["versions"]:
            version["storage"] = not version["storage"]
        cluster.request("PUT", webhook.path, definition)
        webhook.forget_caches()
        apply(cluster, scene.widget("stored-in-v1", "v1"))
        scene.break_webhook("down")
        calls = Calls(cluster)
        proxy = serve(cluster, SHIPPED)
        with argo.controller(proxy.kubeconfig):
            argo.compare(scene.plain)
            assert "conversion webhook" in argo.errors(scene.plain)
            (notice,) = report_of(proxy)["list_failing"]
            assert (notice["kind"], notice["fallback"]) == ("Widget", "none")
            argo.settings(
                {"resource.exclusions": f"- {notice['next_step'].partition('argocd-cm: ')[2]}"}
            )
            argo.sync(scene.plain)
        assert calls.deleted() == []


@pytest.mark.parametrize(("state", "culprit"), [("failing", "old-4"), ("hanging", "new-0")])
@pytest.mark.extended
def test_one_bad_object_anywhere_makes_no_list_and_no_hook_repeat(argo, serve, state, culprit):
    """With three to a page, one is the last of the last page, and the other second on the first."""
    cluster = argo.sandbox
    with Webhook(cluster, f"one-{state}.test") as webhook, Scene(argo, webhook) as scene:
        webhook.only = culprit
        scene.break_webhook(state)
        if state == "failing":
            with argo.controller(cluster.kubeconfig("direct"), SMALL_PAGES):
                argo.compare(scene.plain)
                assert "conversion webhook" in argo.errors(scene.plain)

        calls = Calls(cluster)
        proxy = serve(cluster, SHIPPED)

        def own(verb, by):
            events = (
                e for e in calls.events() if e["verb"] == verb and e["userAgent"].startswith(by)
            )
            return [e for e in events if webhook.group in e["requestURI"]]

        with argo.controller(proxy.kubeconfig, SMALL_PAGES):
            argo.until(lambda: metric(proxy, "list_failing", fallback="v1beta1"))
            argo.sync(scene.plain, scene.old)
            lists = len(own("list", "argocd"))
            probes = len(own("get", NAME))
            argo.push({f"{scene.plain}/pruned.json": None})
            argo.sync(scene.plain, scene.old)
            argo.until(lambda: len(own("get", NAME)) >= probes + 3)
            assert len(own("list", "argocd")) == lists
            assert "configmaps/hook" not in calls.objects("create")

            webhook.set("up")
            argo.until(lambda: proxy.events("list_failing_ended"))
            argo.sync(*scene.names)
        assert "configmaps/hook" not in calls.objects("create")
        assert calls.deleted() == ["configmaps/pruned"]
