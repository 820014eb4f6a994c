import json
import math
import shutil
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox, kubeconfig_text
from kube_discovery_proxy.sandbox.process import Process, free_port
from kube_discovery_proxy.sandbox.proxy import ProxyProcess
from tests.deploy import promtool
from tests.deploy.installs import DEPLOY, kustomize, render
from tests.support.clients import ARGO_CD, answers, call, fetch, run
from tests.support.manifests import apply, install
from tests.support.webhook import Webhook, widget

pytestmark = pytest.mark.extended

MONITORING = DEPLOY / "monitoring"
VARIABLES = {"$namespace": "argocd", "$__range": "1h", "$__rate_interval": "1m"}


@pytest.fixture(scope="module")
def cluster():
    with Sandbox("1.34.3") as sandbox:
        yield sandbox


@pytest.fixture
def rules(tmp_path):
    spec = yaml.safe_load((MONITORING / "common/alerts.yaml").read_text())["spec"]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
    return tmp_path / "rules.yaml"


@pytest.mark.parametrize("flavor", ["prometheus-operator", "google"])
def test_the_manifests_are_accepted_and_find_the_sidecars_port(cluster, tmp_path, flavor):
    objects = {item["kind"]: item for item in kustomize(MONITORING / flavor)}
    for kind, item in objects.items():
        if kind != "NetworkPolicy":
            group, _, version = item["apiVersion"].partition("/")
            install(cluster, group, kind, version, plural=f"{kind.lower().removesuffix('s')}s")
        apply(cluster, item, "--dry-run=server")

    template = render("sidecar", tmp_path)[-1]["spec"]["template"]
    (port,) = (p for c in template["spec"]["containers"] for p in c.get("ports", ()))
    scrape = (objects.get("PodMonitor") or objects["PodMonitoring"])["spec"]
    opening = objects["NetworkPolicy"]["spec"]
    assert (scrape.get("podMetricsEndpoints") or scrape["endpoints"])[0]["port"] == port["name"]
    assert {"port": port["containerPort"]} in opening["ingress"][0]["ports"]
    assert scrape["selector"] == opening["podSelector"]
    (selector,) = scrape["selector"]["matchExpressions"]
    assert template["metadata"]["labels"][selector["key"]] in selector["values"]


def test_the_alerts_pass_their_unit_tests(rules):
    unit_tests = shutil.copy(Path(__file__).with_name("alerts_test.yaml"), rules.parent)
    assert "SUCCESS" in run(promtool.find(), "test", "rules", unit_tests).stdout


def test_the_dashboard_forgets_the_blockers_of_an_upgrade_that_is_done(tmp_path):
    def series(name, values, **labels):
        pairs = ",".join(f'{key}="{value}"' for key, value in labels.items())
        return {
            "series": f'kube_discovery_proxy_{name}{{namespace="argocd",{pairs}}}',
            "values": values,
        }

    calls = {"status": "removed", "removed_release": "1.22"}
    last = "last_flagged_request_timestamp_seconds"
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    query = next(p for p in panels if p["title"].startswith("Removed APIs"))["targets"][0]["expr"]
    query = query.replace("$namespace", "argocd").replace("$__range", "1h")
    test = {
        "interval": "10m",
        "input_series": [
            series("cluster_info", "1 stale", server="1.21"),
            series("cluster_info", "_ 1 1", server="1.22"),
            series(last, "1 1 1", resource="a", served="true", **calls),
            series(last, "1 stale", resource="b", served="true", **calls),
            series(last, "_ _ 1200", resource="a", served="false", **calls),
        ],
        "promql_expr_test": [
            {"expr": query, "eval_time": time, "exp_samples": [{"labels": "{}", "value": blockers}]}
            for time, blockers in {"0m": 2, "10m": 0, "20m": 1}.items()
        ],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"tests": [test]}))
    assert "SUCCESS" in run(promtool.find(), "test", "rules", tmp_path / "test.yaml").stdout


def test_a_real_prometheus_answers_every_query_of_the_dashboard(cluster, tmp_path, rules):
    upstream = f"--kubeconfig={cluster.kubeconfig()}"
    address = f"127.0.0.1:{free_port()}"
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = {panel["title"]: target["expr"] for panel in panels for target in panel["targets"]}

    def query(expression):
        for variable, value in VARIABLES.items():
            expression = expression.replace(variable, value)
        page = fetch(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
        return [
            row
            for row in json.loads(page)["data"]["result"]
            if math.isfinite(float(row["value"][1]))
        ]

    def traffic(shard, client):
        call(shard.kubeconfig, "GET", "/apis", {"User-Agent": "Helm/4.2.0"})
        call(shard.kubeconfig, "GET", "/apis/hook.test/v1/widgets", ARGO_CD)
        for path in ("/apis/batch/v1beta1/cronjobs", "/api/v1/endpoints"):
            call(shard.kubeconfig, "GET", path, {"User-Agent": f"{client}/1.0"})

    (tmp_path / "nowhere").write_text(kubeconfig_text({"server": "https://127.0.0.1:1"}, {}))
    with Webhook(cluster) as webhook:
        webhook.install()
        apply(cluster, widget("a"))
    with (
        ProxyProcess(tmp_path / "0", upstream) as one,
        ProxyProcess(tmp_path / "1", upstream) as two,
        ProxyProcess(tmp_path / "2", f"--kubeconfig={tmp_path}/nowhere") as three,
    ):
        targets = [
            {"targets": [shard.metrics_url[7:]], "labels": {"namespace": "argocd", "pod": f"c-{n}"}}
            for n, shard in enumerate((one, two, three))
        ]
        job = {"job_name": "argocd/kube-discovery-proxy", "static_configs": targets}
        config = {
            "global": {"scrape_interval": "1s"},
            "scrape_configs": [job],
            "rule_files": [str(rules)],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        command = [binaries.program("prometheus", "prometheus==2.34.0")]
        command += [f"--config.file={tmp_path}/config", f"--storage.tsdb.path={tmp_path}/data"]
        with Process([*command, f"--web.listen-address={address}"], tmp_path / "log") as prometheus:
            prometheus.wait_for(lambda: answers(f"http://{address}/-/ready"))
            traffic(two, "helm")  # its one and only call
            prometheus.wait_for(lambda: len(query("up == 1")) == 3)
            two.kill()
            prometheus.wait_for(lambda: query("up == 0"))
            for expression in queries.values():
                prometheus.wait_for(lambda q=expression: traffic(one, "argocd") or query(q))

            blockers = queries["Who blocks my upgrade, and when was their last call?"]
            prometheus.wait_for(lambda: len(query(blockers)) == 2)
            assert {row["metric"]["client"] for row in query(blockers)} == {"argocd", "helm"}
            alert = yaml.safe_load(rules.read_text())["groups"][0]["rules"][0]
            assert len(query(alert["expr"])) == 2
        run(promtool.find(), "check", "metrics", input=fetch(f"{one.metrics_url}/metrics"))
