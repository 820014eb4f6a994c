"""Real programs, run as a user runs them."""

import base64
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import yaml
from yarl import URL

from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.sandbox import binaries
from tests.support import forked
from tests.support.rig import total
from tests.support.wire import Reply

ROOT = Path(__file__).parents[2]
SHIPPED = f"--config={ROOT}/deploy/kustomize/common/policy.yaml"
ARGO_CD = {"User-Agent": "argocd-application-controller/v3.4.3"}
PROXY = Path(sys.executable).with_name("kube-discovery-proxy")


def run(*command, code=0, env=None, **options):
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=400,
        env=os.environ | (env or {}),
        **options,
    )
    return _expecting(code, result)


def cli(*args, code=0, env=None, **options):
    """Run the product. A test of how the interpreter starts needs `run(PROXY, ...)` instead."""
    env = {name: str(value) for name, value in (os.environ | (env or {})).items()}
    result = forked.run([str(word) for word in args], env, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return _expecting(code, result)


def _expecting(code, result):
    codes = code if isinstance(code, tuple) else (code,)
    assert result.returncode in codes, result.stdout + result.stderr
    return result


def cli_json(*args, **options):
    return json.loads(cli(*args, "-o", "json", **options).stdout)


helm_binary = binaries.helm


def kustomize_binary():
    return binaries.program("kustomize", "kustomize==5.8.1")


def with_helm():
    """The environment in which the product finds helm and kustomize."""
    folders = helm_binary().parent, kustomize_binary().parent, os.environ["PATH"]
    return {"PATH": os.pathsep.join(map(str, folders))}


def helm(config, *args, version="4.2.0", **options):
    with tempfile.TemporaryDirectory() as cache:
        return run(
            helm_binary(version),
            "--kubeconfig",
            config,
            *args,
            env={"KUBECACHEDIR": cache},
            **options,
        )


def chart(directory, *manifests, name="shop"):
    (directory / "templates").mkdir(parents=True, exist_ok=True)
    (directory / "Chart.yaml").write_text(f"{{apiVersion: v2, name: {name}, version: 1.0.0}}")
    (directory / "templates/all.yaml").write_text("\n---\n".join(manifests))
    return directory


@contextmanager
def connection(config, token=None):
    """To the server of a kubeconfig, and the header for its token unless another is given."""
    document = yaml.safe_load(config.read_text())
    cluster = document["clusters"][0]["cluster"]
    if token is None:
        token = document["users"][0]["user"]["token"]
    if inline := cluster.get("certificate-authority-data"):
        authority = base64.b64decode(inline)
    else:
        authority = Path(cluster["certificate-authority"]).read_bytes()
    url = URL(cluster["server"])
    trust = tls.client_context(authority)
    with closing(
        http.client.HTTPSConnection(url.host, url.port, timeout=60, context=trust)
    ) as link:
        yield link, {"Authorization": f"Bearer {token}"} if token else {}


def call(config, method, target, headers=None, token=None):
    with connection(config, token) as (link, authorization):
        link.request(method, target, headers=authorization | (headers or {}))
        response = link.getresponse()
        return Reply(response.status, response.headers, response.read())


def capabilities(config, headers=None, query=""):
    """What Argo CD passes as --api-versions: every entry with list and watch, and its version."""
    groups = call(config, "GET", f"/apis{query}", headers).json()["groups"]
    found = set()
    for name in ("v1", *(v["groupVersion"] for group in groups for v in group["versions"])):
        document = call(
            config, "GET", f"/{'apis' if '/' in name else 'api'}/{name}{query}", headers
        ).json()
        for entry in document["resources"]:
            if {"list", "watch"} <= set(entry["verbs"]):
                found |= {name, f"{name}/{entry['kind']}"}
    return found


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as page:
        return page.read().decode()


def answers(url):
    try:
        return bool(fetch(url))
    except urllib.error.HTTPError as error:
        error.close()
    except OSError:
        pass
    return False


def metric(proxy, name, **labels):
    return total(fetch(f"{proxy.metrics_url}/metrics"), name, **labels)


def report_of(proxy):
    return json.loads(fetch(f"{proxy.metrics_url}/report"))


def causes(proxy):
    return [notice["cause"] for notice in report_of(proxy)["hiding_less"]]


def shell(command, cluster=None, more=(), **options):
    """A printed command, as a user would paste it. With no cluster, it must name its own."""
    kubectl = binaries.kubernetes("kubectl", cluster.release if cluster else "1.34.3")
    folders = [str(program.parent) for program in (PROXY, kubectl, *more)]
    env = {"PATH": os.pathsep.join([*folders, os.defpath])}
    env |= {"KUBECONFIG": str(cluster.kubeconfig("direct"))} if cluster else {}
    return run("/bin/sh", "-ec", command, env=env, **options)


def documented(page, containing):
    """The block of commands on a page of the docs that holds this text."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block
