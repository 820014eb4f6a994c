"""Cluster Secrets, and clients that are configured from them as Argo CD's are."""

import base64
import json
import socket

import yaml
from yarl import URL

from kube_discovery_proxy.gitops.cluster_secret import LABEL
from kube_discovery_proxy.sandbox.apiserver import kubeconfig_text

SECRETS = "/api/v1/namespaces/argocd/secrets"


def b64(data):
    return base64.b64encode(data).decode()


def cluster_secret(name, server, config):
    config = config if isinstance(config, str) else json.dumps(config)
    data = {"name": name, "server": server, "config": config}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": "argocd", "labels": {LABEL: "cluster"}},
        "data": {key: b64(value.encode()) for key, value in data.items()},
    }


def config_of(secret):
    return json.loads(base64.b64decode(secret["data"]["config"]))


def kubeconfig_from(secret, path, **user):
    config = config_of(secret)
    server = base64.b64decode(secret["data"]["server"]).decode()
    tls = config.get("tlsClientConfig", {})
    cluster = {
        "server": server,
        "proxy-url": config.get("proxyUrl"),
        "certificate-authority-data": tls.get("caData"),
        "tls-server-name": tls.get("serverName"),
        "insecure-skip-tls-verify": tls.get("insecure"),
    }
    own = {
        "token": config.get("bearerToken"),
        "client-certificate-data": tls.get("certData"),
        "client-key-data": tls.get("keyData"),
    }
    path.write_text(kubeconfig_text(cluster, own | user))
    return path


def connect(proxy_url, address, credentials):
    """The status of a CONNECT."""
    url = URL(proxy_url)
    header = f"Proxy-Authorization: Basic {b64(credentials.encode())}\r\n" if credentials else ""
    with socket.create_connection((url.host, url.port), timeout=60) as sock:
        sock.sendall(f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{header}\r\n".encode())
        return int(sock.recv(100).split()[1])


def by_token(spoke, user="proxied", **tls):
    return {
        "bearerToken": spoke.tokens[user],
        "tlsClientConfig": {"caData": b64(spoke.authority.pem)} | tls,
    }


def contexts(path, **clusters):
    """Write a kubeconfig with a context for each of these sandboxes. The first is the current."""
    document = {
        "current-context": next(iter(clusters)),
        "contexts": [],
        "clusters": [],
        "users": [],
    }
    for name, sandbox in clusters.items():
        own = yaml.safe_load(sandbox.kubeconfig("direct").read_text())
        document["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
        document["clusters"].append(own["clusters"][0] | {"name": name})
        document["users"].append(own["users"][0] | {"name": name})
    path.write_text(json.dumps(document))
    return path
