"""`plan` for a fleet in which some clusters fail, for a pull request, and for Flux's charts."""

import json
import re
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sandbox.pki import ClusterAuthority
from kube_discovery_proxy.serve.listen.serving import server_context
from tests.support.clients import ROOT, cli, cli_json, helm_binary, kustomize_binary, shell
from tests.support.fleet import b64, by_token, cluster_secret, contexts
from tests.support.manifests import CRDS, application, apply, backdate, create, custom, install
from tests.support.planning import found_by, gaps_of
from tests.support.repositories import Repository, flux_source, helm_release, item, serving
from tests.support.repositories import application as written_application
from tests.support.vendor import publish_widgets, steps, widget_crd

SECRETS = "/api/v1/namespaces/argocd/secrets"
APPLICATIONS = "/apis/argoproj.io/v1alpha1/namespaces/default/applications"
WIDGETS = "/apis/shop.test/v1/namespaces/default/widgets"
GATED = """{{ if and .Values.wanted (.Capabilities.APIVersions.Has "shop.test/v1beta1") }}
{apiVersion: v1, kind: Secret, metadata: {name: gated}}
{{ end }}"""


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox("1.34.3") as hub:
        create(hub, "/api/v1/namespaces", {"metadata": {"name": "argocd"}})
        create(hub, CRDS, widget_crd("1.0.0"))
        install(hub, "argoproj.io", "Application", "v1alpha1")
        install(hub, "helm.toolkit.fluxcd.io", "HelmRelease", "v2")
        install(hub, "source.toolkit.fluxcd.io", "HelmRepository", "v1", plural="helmrepositories")
        hub.kubectl("apply", "-f", ROOT / "deploy/read-only/role.yaml")
        shell(f"{ROOT}/deploy/read-only/allow-crds.sh", hub)
        yield hub


@pytest.fixture
def hub(sandbox):
    yield sandbox
    releases = "/apis/helm.toolkit.fluxcd.io/v2/namespaces/default/helmreleases"
    for path in (SECRETS, APPLICATIONS, WIDGETS, releases):
        sandbox.request("DELETE", path)


@pytest.fixture
def reader(hub, tmp_path):
    """The flag for the account of deploy/read-only."""
    account = "/api/v1/namespaces/default/serviceaccounts/kube-discovery-proxy-plan"
    token = create(hub, f"{account}/token", {"spec": {"audiences": []}})["status"]["token"]
    (tmp_path / "reader").write_text(
        hub.kubeconfig().read_text().replace(hub.tokens["admin"], token)
    )
    return f"--kubeconfig={tmp_path / 'reader'}"


@pytest.fixture
def vendor():
    with serving() as server:
        publish_widgets(server)
        yield server


@pytest.fixture
def repository(tmp_path, monkeypatch):
    own = Repository(tmp_path / "work")
    monkeypatch.chdir(own.folder)
    return own


def pinned(vendor, number, crds=True, **destination):
    helm = {"valuesObject": {"crds": crds}}
    source = {"repoURL": vendor.url, "chart": "widgets", "targetRevision": number, "helm": helm}
    return {"app.yaml": written_application("widgets", source, **destination)}


def dropping(tmp_path):
    (tmp_path / "next.json").write_text(json.dumps(widget_crd("2.0.0")))
    return f"--crds={tmp_path / 'next.json'}"


@contextmanager
def never_answering(authority):
    """Give the URL of a server that ends each TLS handshake, and then only reads."""

    class Reading(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.rfile.read()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Reading) as server:
        context = server_context(b"".join(authority.issue("CN=slow")))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"https://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_a_cluster_that_fails_is_a_gap_and_stops_no_other(hub, tmp_path):
    plugin = {"execProviderConfig": {"command": "touch", "args": [str(tmp_path / "ran")]}}
    authority = ClusterAuthority()
    elsewhere = hub.url.replace("127.0.0.1", "localhost")
    with socket.create_server(("127.0.0.1", 0)) as silent, never_answering(authority) as slow:
        clusters = {
            "down": ("https://user:s3cret@127.0.0.1:1", by_token(hub), "that it is up"),
            "forbidden": (
                elsewhere,
                by_token(hub, serverName="127.0.0.1") | {"bearerToken": "s3cret"},
                "renew",
            ),
            "odd": ("https://127.0.0.1:2", "{s3cret", "Add a context"),
            "plugin": ("https://127.0.0.1:3", plugin, "Add a context"),
            "silent": (f"https://127.0.0.1:{silent.getsockname()[1]}", by_token(hub), "firewall"),
            "slow": (slow, by_token(hub, caData=b64(authority.pem)), "once it does"),
        }
        for name, (server, config, _) in clusters.items():
            create(hub, SECRETS, cluster_secret(name, server, config))
        flags = f"--kubeconfig={contexts(tmp_path / 'config', hub=hub)}", "--all-clusters", "-ojson"
        printed = cli("plan", *flags, code=4)
    result = json.loads(printed.stdout)
    outcomes = {cluster["name"]: cluster["outcome"] for cluster in result["clusters"]}
    assert outcomes == {"hub": "clear"} | dict.fromkeys(clusters, "uncertain")
    for gap in result["coverage"]["gaps"]:
        assert clusters[gap["cluster"]][2].lower() in gap["remedy"].lower(), gap
    assert not re.search(f"s3cret|{hub.tokens['proxied']}", printed.stdout + printed.stderr)
    assert not (tmp_path / "ran").exists()


def test_a_share_has_its_own_exit_code_and_a_project_with_no_application_is_an_error(hub, tmp_path):
    for name, more in {"a": {}, "b": {"error": "ComparisonError"}, "c": {}}.items():
        objects = ["shop.test/v1beta1/Widget/a"] if name == "a" else []
        own = application(name, *objects, **more)
        own["spec"]["project"] = f"team-{name}"
        apply(hub, own)
    flags = "plan", f"--kubeconfig={hub.kubeconfig()}", dropping(tmp_path)
    for project, code in (("team-a", 3), ("team-b", 4), ("team-c", 0)):
        cli(*flags, f"--project={project}", code=code)
        cli(*flags, f"--project={project}", "--all-clusters", code=code)
    assert "did you mean team-c?" in cli(*flags, "--project=teamc", code=1).stderr
    assert "| state | team-a |" in cli(*flags, "--all-clusters", "-omarkdown", code=3).stdout


def test_unread_helm_records_matter_only_if_helm_has_such_an_object(hub, reader, tmp_path):
    widget = custom("shop.test/v1/Widget", "a", spec={})
    create(hub, WIDGETS, widget)
    flags = "plan", reader, dropping(tmp_path), "--allow-incomplete"
    assert not [gap for gap in gaps_of(cli_json(*flags)) if "Helm" in gap]
    marks = {"meta.helm.sh/release-name": "a", "meta.helm.sh/release-namespace": "default"}
    hub.request("PATCH", f"{WIDGETS}/a", {"metadata": {"annotations": marks}})
    assert [gap for gap in gaps_of(cli_json(*flags)) if "Helm" in gap]


def test_fluxs_charts_are_rendered_when_an_api_goes(hub, vendor, tmp_path):
    vendor.publish("gated", "1.0.0", {"templates/a.yaml": GATED})
    vendor.publish("gated", "1.1.0", {"templates/a.yaml": ""})
    apply(hub, flux_source("HelmRepository", "vendor", vendor.url))
    apply(hub, item("v1/Secret", "values", stringData={"values.yaml": "wanted: s3cret"}))
    own = helm_release("a", "gated", "1.x", valuesFrom=[{"kind": "Secret", "name": "values"}])
    apply(hub, own | {"status": {"history": [{"chartVersion": "1.0.0"}]}})
    flags = "plan", f"--kubeconfig={hub.kubeconfig()}"
    cli(*flags)
    assert vendor.requests == []

    result = cli_json(*flags, dropping(tmp_path), code=3)
    ((place,),) = (finding["places"] for finding in found_by(result, "charts"))
    assert (place["application"], place["object"]) == ("HelmRelease default/a", "gated")
    assert "s3cret" not in str(result)
    assert "1 chart or base not rendered" in " ".join(
        cli(*flags, dropping(tmp_path), "--no-charts").stdout.split()
    )


def test_under_the_read_only_role_an_ordinary_bump_is_clear_and_harm_is_found(
    hub, reader, repository, vendor
):
    apply(hub, application("named", destination={"name": "elsewhere"}))
    apply(hub, custom("shop.test/v1/Widget", "a", spec={"colour": "red"}))
    repository.commit(pinned(vendor, "1.0.0"))
    repository.write(pinned(vendor, "1.1.0"))
    comment = cli("plan", reader, "--base=main", "-omarkdown").stdout
    assert comment.startswith("Nothing blocks the merge: widgets 1.0.0 to 1.1.0")
    assert hub.kubectl(reader, "auth", "can-i", "get", "secrets", check=False).stdout == "no\n"

    repository.write(pinned(vendor, "3.0.0"))
    cli("scan", "--base=main")
    (finding,) = found_by(cli_json("plan", reader, "--base=main", code=3), "schemas")
    assert finding["places"][0]["object"] == "default/a"


def test_a_bump_for_another_cluster_is_not_judged_by_this_ones_objects(hub, repository, vendor):
    create(hub, SECRETS, cluster_secret("staging", "https://127.0.0.1:1", by_token(hub)))
    apply(hub, custom("shop.test/v1/Widget", "a", spec={"colour": "red"}))
    repository.commit(pinned(vendor, "1.0.0", name="staging"))
    repository.write(pinned(vendor, "3.0.0", name="staging"))
    flags = "plan", f"--kubeconfig={hub.kubeconfig()}", "--base=main"
    assert "only its files were judged" in str(cli_json(*flags)["notes"])
    cli(*flags, "--all-clusters", code=4)


def test_the_printed_steps_clear_a_bump_and_keep_a_crd_that_would_be_deleted(
    hub, repository, vendor
):
    def follow(number):
        for command in steps(cli(*flags, code=3).stdout)[number]:
            shell(command, more=[helm_binary(), kustomize_binary()])
        cli(*flags)

    flags = "plan", f"--kubeconfig={hub.kubeconfig()}", "--base=main"
    apply(hub, custom("shop.test/v1beta1/Widget", "a", spec={"size": 1}), "--server-side")
    backdate(hub, "widgets.shop.test")
    repository.commit(pinned(vendor, "1.0.0"))
    repository.write(pinned(vendor, "2.0.0"))
    follow(4)
    repository.write(pinned(vendor, "1.1.0", crds=False))
    follow(2)
