"""Ingress."""

import re

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.manifests.edits import Cursor, Edit

FRAGILE = ("spec.backend", "spec.rules.http.paths.backend")

_DNS_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_PORT_NAME = re.compile(r"[-0-9]*[a-z][-a-z0-9]*")


def convert(item: Cursor, old: Kind) -> list[Edit]:
    spec = item["spec"]
    for tls in spec["tls"]:
        name = tls["secretName"]
        if name.text and not _DNS_NAME.fullmatch(name.text):
            raise name.refuse("is no DNS name, which v1 demands")
    if spec["defaultBackend"]:
        raise spec["defaultBackend"].refuse("is ignored in this version, and would come to life")
    edits = _backend(spec["backend"]) + spec["backend"].move(spec["defaultBackend"])
    for path in (path for rule in spec["rules"] for path in rule["http.paths"]):
        edits += path["pathType"].default("ImplementationSpecific") + _backend(path["backend"])
    return edits


def port_field(port: Cursor) -> str:
    """Refuse a placeholder, since another tool could fill it in as either."""
    if port.text and not _PORT_NAME.fullmatch(port.text):
        raise port.refuse("is neither a number nor a port's name, and v1 keeps those apart")
    return "name" if port.text else "number"


def _backend(backend: Cursor) -> list[Edit]:
    if backend["service"]:
        raise backend["service"].refuse("is ignored in this version, and would come to life")
    name = backend["serviceName"]
    port = backend["servicePort"]
    to = backend[f"service.port.{port_field(port)}"]
    return name.move(backend["service.name"]) + port.move(to)
