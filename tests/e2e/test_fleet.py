"""A real 1.34.3 hub and a real 1.21.2 spoke, with client-go configured from the changed Secret."""

import json
import socket

import pytest
from yarl import URL

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sandbox.pki import ClusterAuthority
from kube_discovery_proxy.sandbox.process import Process, free_port
from kube_discovery_proxy.sandbox.proxy import ProxyProcess
from tests.support import audit
from tests.support.clients import causes, cli, cli_json, metric, report_of
from tests.support.fleet import (
    SECRETS,
    b64,
    by_token,
    cluster_secret,
    config_of,
    connect,
    kubeconfig_from,
)
from tests.support.manifests import application, apply, config_map, create, flux, install
from tests.support.marks import in_test_all

ROUTE = "--context=argocd-settings"
INGRESSES = "/apis/extensions/v1beta1/ingresses"


@pytest.fixture(scope="module")
def both():
    with Sandbox("1.34.3") as hub, Sandbox("1.21.2") as spoke:
        create(hub, "/api/v1/namespaces", {"metadata": {"name": "argocd"}})
        install(hub, "argoproj.io", "Application", "v1alpha1")
        yield hub, spoke


@pytest.fixture
def hub(both):
    yield both[0]
    both[0].request("DELETE", SECRETS)
    both[0].request("DELETE", "/apis/argoproj.io/v1alpha1/namespaces/default/applications")


@pytest.fixture
def spoke(both):
    return both[1]


def by_certificate(spoke, name="certified"):
    certificate, key = map(b64, spoke.authority.issue(f"CN={name},O=system:masters"))
    return {
        "tlsClientConfig": {
            "caData": b64(spoke.authority.pem),
            "certData": certificate,
            "keyData": key,
        }
    }


def read(hub, proxy, name, *flags):
    return json.loads(
        hub.kubectl("get", "--raw", f"{SECRETS}/{name}", *flags, kubeconfig=proxy.kubeconfig).stdout
    )


def routed(hub, proxy, name, **user):
    return kubeconfig_from(
        read(hub, proxy, name, ROUTE), proxy.log.with_name(f"{name}.kubeconfig"), **user
    )


def reports(proxy):
    report = cli_json("report", "--url", proxy.metrics_url, "--fail-on=never")
    return {each["remote_cluster"]: each for each in report["remote_clusters"]}


@pytest.mark.parametrize("how", ["token", in_test_all("certificate"), in_test_all("plugin")])
def test_the_sweep_of_a_spoke_calls_nothing_that_is_removed(hub, spoke, serve, how):
    config, user = (
        (by_certificate(spoke), "certified")
        if how == "certificate"
        else (by_token(spoke), "proxied")
    )
    given = {}
    if how == "plugin":
        config["execProviderConfig"] = {"command": "x"}
        given["token"] = config.pop("bearerToken")
    stored = create(hub, SECRETS, cluster_secret("spoke", spoke.url, config))
    proxy = serve(hub, "--remote-cluster=spo*", "--keep-in-use")

    calls = audit.sweep(spoke, routed(hub, proxy, "spoke", **given), user)
    assert len(audit.apis(calls, "watch")) > 40
    assert audit.removed_in(calls, "1.22") == set()
    assert read(hub, proxy, "spoke") == stored
    assert (reports(proxy)["spoke"]["target"], reports(proxy)["spoke"]["blockers"]) == ("1.22", [])
    assert metric(proxy, "requests_total", verb="watch", remote_cluster="spoke") > 40
    for secret in (spoke.tokens["proxied"], config["tlsClientConfig"].get("keyData", "keyData")):
        assert secret not in proxy.output()


def test_connect_needs_that_secrets_password_and_address(hub, spoke, serve):
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        other = f"127.0.0.1:{bystander.getsockname()[1]}"
        create(hub, SECRETS, cluster_secret("spoke", spoke.url, by_token(spoke)))
        create(hub, SECRETS, cluster_secret("other", f"https://{other}", {"bearerToken": "t"}))
        proxy = serve(hub, "--remote-cluster=*")
        url = URL(config_of(read(hub, proxy, "spoke", ROUTE))["proxyUrl"])
        for credentials in ("", "other:", f"other:{url.password}", f"spoke:{url.password}"):
            assert connect(url, other, credentials) == 403
        assert connect(url, f"127.0.0.1:{spoke.port}", f"spoke:{url.password}") == 200
        bystander.setblocking(False)
        with pytest.raises(BlockingIOError):
            bystander.accept()


def test_the_key_is_lent_only_to_that_very_certificate(hub, spoke, serve):
    create(hub, SECRETS, cluster_secret("spoke", spoke.url, by_certificate(spoke, "guarded")))
    proxy = serve(hub, "--remote-cluster=*")
    other = by_certificate(spoke, "guarded")["tlsClientConfig"]
    for certificate, key, token in [(other["certData"], other["keyData"], None), (None, None, "t")]:
        user = {"client-certificate-data": certificate, "client-key-data": key, "token": token}
        config = routed(hub, proxy, "spoke", **user)
        assert spoke.kubectl(
            "delete", "--raw=/api/v1/namespaces/x", kubeconfig=config, check=False
        ).returncode
    assert audit.apis(spoke.audit("guarded"), "delete") == set()


def test_a_restarted_sidecar_serves_a_controller_that_lists_no_secrets_again(hub, spoke, tmp_path):
    create(hub, SECRETS, cluster_secret("spoke", spoke.url, by_token(spoke)))
    flags = f"--kubeconfig={hub.kubeconfig()}", "--remote-cluster=*", f"--port={free_port()}"
    with ProxyProcess(tmp_path / "proxy", *flags) as proxy:
        config = routed(hub, proxy, "spoke")
    with ProxyProcess(tmp_path / "proxy", *flags):
        assert "extensions/" not in spoke.kubectl("api-versions", kubeconfig=config).stdout


@pytest.mark.extended
def test_secrets_that_come_change_and_go_and_no_other_is_touched(hub, spoke, serve, tmp_path):
    proxy = serve(hub, "--remote-cluster=covered-*")
    untouched = [
        cluster_secret("uncovered", spoke.url, by_token(spoke)),
        cluster_secret("covered-broken", spoke.url, '{"bearerToken": "s3cret'),
        cluster_secret("covered-local", "https://kubernetes.default.svc", {}),
        cluster_secret("covered-plain", spoke.url, by_token(spoke))
        | {"metadata": {"name": "plain"}},
    ]
    for stored in [create(hub, SECRETS, each) for each in untouched]:
        assert read(hub, proxy, stored["metadata"]["name"], ROUTE) == stored
    assert (
        proxy.wait_for(lambda: proxy.events("cluster_secret_skipped"))[0]["secret"]
        == "covered-broken"
    )
    assert "s3cret" not in proxy.output()

    watch = [binaries.kubernetes("kubectl", hub.release), f"--kubeconfig={proxy.kubeconfig}", ROUTE]
    # From a version, as an informer does. With none, 1.34 needs a newer etcd than the sandbox has.
    since = f"{SECRETS}?watch=1&resourceVersion={stored['metadata']['resourceVersion']}"
    with Process([*watch, "get", "--raw", since], tmp_path / "events") as watcher:

        def use(config, events):
            apply(hub, cluster_secret("covered-a", spoke.url, config))
            watcher.wait_for(lambda: watcher.output().count("\n") == events)
            secret = json.loads(watcher.output().splitlines()[-1])["object"]
            client = kubeconfig_from(secret, tmp_path / "client")
            spoke.kubectl("get", "--raw", INGRESSES, kubeconfig=client)
            return secret, client

        use(by_token(spoke), 1)
        secret, client = use(by_certificate(spoke, "rotated"), 2)
    assert [c["user"] for c in reports(proxy)["covered-a"]["apis"][0]["callers"]] == ["", "rotated"]

    renamed = secret | {"metadata": {"name": "copy", "namespace": "argocd"}}
    for verb, item in (("replace", secret), ("apply", secret), ("create", renamed)):
        for route in ([],) if verb == "replace" else ([ROUTE], []):
            refused = hub.kubectl(
                verb,
                "-f-",
                *route,
                stdin=json.dumps(item),
                kubeconfig=proxy.kubeconfig,
                check=False,
            )
            assert "does not write them" in refused.stderr
    assert (
        "does not write them"
        in apply(spoke, renamed, "--validate=false", kubeconfig=client, check=False).stderr
    )
    assert proxy.events("secret_write_refused")
    secret["metadata"]["labels"]["written"] = "back"
    del secret["metadata"]["annotations"]  # or kubectl would copy the changed Secret into one
    hub.kubectl("replace", "-f-", ROUTE, stdin=json.dumps(secret), kubeconfig=proxy.kubeconfig)
    hub.kubectl("label", "-n=argocd", "secret/covered-a", "a=b", ROUTE, kubeconfig=proxy.kubeconfig)
    stored = read(hub, proxy, "covered-a")
    assert stored["metadata"]["labels"].keys() >= {"written", "a"}
    assert config_of(stored).keys() == {"tlsClientConfig"}
    assert config_of(stored)["tlsClientConfig"]["caData"] == b64(spoke.authority.pem)
    advised = json.dumps(read(hub, proxy, "covered-a"))
    hub.kubectl("replace", "-f-", stdin=advised, kubeconfig=proxy.kubeconfig)
    hub.kubectl(
        "create", "secret", "generic", "own", "-n=argocd", ROUTE, kubeconfig=proxy.kubeconfig
    )

    hub.request("DELETE", f"{SECRETS}/covered-a")
    proxy.wait_for(lambda: not reports(proxy))
    assert "Forbidden" in spoke.kubectl("get", "--raw=/api", kubeconfig=client, check=False).stderr


def test_each_cluster_keeps_what_its_own_applications_need_and_plan_agrees(
    hub, spoke, serve, tmp_path
):
    create(hub, SECRETS, cluster_secret("spoke", spoke.url, by_token(spoke)))
    apply(hub, application("named", "batch/v1beta1/CronJob/a", destination={"name": "spoke"}))
    apply(
        hub,
        application(
            "served",
            "autoscaling/v2beta2/HorizontalPodAutoscaler/a",
            destination={"server": spoke.url},
        ),
    )
    apply(hub, application("chart", source="Helm"))
    policy = {"keepInUse": True, "deny": "removed", "remoteClusters": ["*"]}
    policy["exclude"] = [{"apiGroups": ["node.k8s.io"], "clusters": [spoke.url]}]
    (tmp_path / "policy").write_text(json.dumps(policy))
    proxy = serve(hub, "--config", tmp_path / "policy")
    client = routed(hub, proxy, "spoke")

    on_spoke = set(spoke.kubectl("api-versions", kubeconfig=client).stdout.split())
    assert on_spoke >= {"batch/v1beta1", "autoscaling/v2beta2"}
    assert not on_spoke & {"autoscaling/v2beta1", "node.k8s.io/v1"}
    on_hub = set(hub.kubectl("api-versions", kubeconfig=proxy.kubeconfig).stdout.split())
    assert on_hub & {"autoscaling/v1", "node.k8s.io/v1"} == {"node.k8s.io/v1"}
    assert (
        "deny: removed"
        in spoke.kubectl("get", "--raw", INGRESSES, kubeconfig=client, check=False).stderr
    )
    table = cli("report", "--url", proxy.metrics_url, code=3).stdout
    assert "spoke    1.21     1.22    blocked by kubectl" in table

    both = {"KUBECONFIG": f"{spoke.kubeconfig('direct')}:{hub.kubeconfig('admin')}"}
    plan = cli_json("plan", "--hub-context=admin", "--config", tmp_path / "policy", env=both)
    assert plan["coverage"]["read"]["applications"] == 2
    notices = reports(proxy)["spoke"]["hiding_less"]
    assert plan["notes"][-len(notices) :] == [f"{n['message']} {n['next_step']}" for n in notices]

    older = "autoscaling/v2beta1/HorizontalPodAutoscaler/a"
    apply(hub, application("older", older, destination={"name": "spoke"}))
    proxy.wait_for(lambda: "v2beta1" in spoke.kubectl("api-versions", kubeconfig=client).stdout)


def test_a_cluster_that_cannot_be_reached_is_named_and_harms_no_other(hub, spoke, serve):
    broken = {
        "down": ("https://127.0.0.1:1", by_token(spoke)),
        "untrusted": (spoke.url, by_token(spoke, caData=b64(ClusterAuthority().pem))),
        "rejected": (spoke.url, by_token(spoke) | {"bearerToken": "wrong"}),
    }
    healthy = {"insecure": (spoke.url, by_token(spoke, caData=None, insecure=True))}
    for name, (server, config) in (broken | healthy).items():
        create(hub, SECRETS, cluster_secret(name, server, config))
    proxy = serve(hub, "--remote-cluster=*")
    for name in broken:
        config = routed(hub, proxy, name)
        assert spoke.kubectl(
            "get", "--raw=/api", "--request-timeout=2s", kubeconfig=config, check=False
        ).returncode
    apply(spoke, config_map("through"), kubeconfig=routed(hub, proxy, "insecure"))

    found = reports(proxy)
    causes = {name: each["unreachable"] for name, each in found.items()}
    assert causes == {
        "down": "connect",
        "untrusted": "tls",
        "rejected": "credentials",
        "insecure": "",
    }
    assert "unknown authority; set caData in the Secret untrusted" in found["untrusted"]["remedy"]
    assert metric(proxy, "cluster_unreachable", remote_cluster="down", cause="connect") == 1
    table = cli("report", "--url", proxy.metrics_url, code=4).stdout
    assert max(map(len, table.splitlines())) <= 80


def test_a_cluster_that_is_limited_to_a_namespace(hub, spoke, serve):
    spoke.kubectl("create", "role", "maps", "--verb=list", "--resource=configmaps")
    spoke.kubectl("create", "rolebinding", "maps", "--role=maps", "--user=nobody")
    secret = cluster_secret("limited", spoke.url, by_token(spoke, "nobody"))
    secret["data"]["namespaces"] = b64(b"default")
    create(hub, SECRETS, secret)
    proxy = serve(hub, "--remote-cluster=*", "--keep-in-use")
    assert read(hub, proxy, "limited", ROUTE)["data"]["namespaces"] == b64(b"default")
    client = routed(hub, proxy, "limited")
    spoke.kubectl("get", "configmaps", kubeconfig=client)
    assert "extensions/" not in spoke.kubectl("api-versions", kubeconfig=client).stdout
    assert not proxy.events("upstream_error")


def test_a_second_secret_for_a_covered_server_is_a_gap_until_it_is_covered_too(hub, spoke, serve):
    for name in ("covered", "other"):
        create(hub, SECRETS, cluster_secret(name, spoke.url, by_token(spoke)))
    proxy = serve(hub, "--remote-cluster=covered")
    proxy.wait_for(lambda: causes(proxy) == ["secret_not_covered"])
    assert "by the Secret other" in " ".join(report_of(proxy)["not_read"])
    advised = serve(hub, "--remote-cluster=covered,other")
    advised.wait_for(lambda: len(reports(advised)) == 2)
    assert causes(advised) == []


def test_a_token_with_a_space_after_it_works_as_it_does_directly(hub, spoke, serve):
    config = by_token(spoke) | {"bearerToken": f"{spoke.tokens['proxied']} "}
    create(hub, SECRETS, cluster_secret("spoke", spoke.url, config))
    client = routed(hub, serve(hub, "--remote-cluster=*"), "spoke")
    spoke.kubectl("get", "namespaces", "--request-timeout=20s", kubeconfig=client)


def test_with_a_hub_the_judged_clusters_own_flux_is_read(hub, spoke):
    install(spoke, "kustomize.toolkit.fluxcd.io", "Kustomization", "v1")
    apply(spoke, flux("Kustomization", "a", ("a_b_extensions_Ingress", "v1beta1")))
    both = {"KUBECONFIG": f"{spoke.kubeconfig('direct')}:{hub.kubeconfig('admin')}"}
    (use,) = cli_json("plan", "--hub-context=admin", env=both, code=3)["findings"]
    spoke.kubectl("delete", "kustomization/a")
    assert use["places"] == [
        {"application": "Kustomization default/a", "object": "a/b", "cluster": "direct"}
    ]
