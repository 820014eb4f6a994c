"""A rendered pod run as processes: folders for its volumes, and free ports for its own."""

import re
import secrets
from collections import defaultdict

from kube_discovery_proxy.sandbox.apiserver import kubeconfig_text
from kube_discovery_proxy.sandbox.process import Process, free_port
from tests.support.clients import PROXY, answers, run
from tests.support.manifests import create

POD_IP = "127.0.0.2"
CONTROLLER = "argocd-application-controller"


class Pod:
    def __init__(self, objects, directory, cluster):
        self.template = objects[-1]["spec"]["template"]
        spec = self.template["spec"]
        self.containers = {c["name"]: c for c in spec["initContainers"] + spec["containers"]}
        self.directory = directory
        self.cluster = cluster
        self.ports = {"7443": str(free_port()), "7080": str(free_port())}
        for volume in spec["volumes"]:
            (directory / volume["name"]).mkdir(parents=True)
            for name, content in self._files(volume, objects).items():
                (directory / volume["name"] / name).write_text(content)
        self.service_account = directory / "discovery-proxy-account"
        # What the controller has at the path of its service account.
        self.route = directory / "discovery-proxy-route"

    def project(self, token):
        draft = self.service_account / "draft"
        draft.write_text(token)
        draft.replace(self.service_account / "token")

    def env(self, name):
        container = self.containers[name]
        annotations = self.template["metadata"].get("annotations", {}).items()
        fields = defaultdict(str, {f"metadata.annotations['{key}']": v for key, v in annotations})
        fields["status.podIP"] = POD_IP
        return {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.cluster.port),
            "HOME": "/nonexistent",
        } | {
            entry["name"]: self._local(container, entry["value"])
            if "value" in entry
            else fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
            for entry in container.get("env", ())
            if "configMapKeyRef" not in entry.get("valueFrom", ())  # optional, and absent
        }

    def initialize(self):
        name = self.template["spec"]["initContainers"][0]["name"]
        run(*self._command(name), env=self.env(name))

    def start(self, name="discovery-proxy"):
        log = self.directory / f"{name}.{secrets.token_hex(2)}.log"
        return Process(self._command(name), log, self.env(name))

    def in_cluster_kubeconfig(self):
        """What the controller's variables and its service account come to, for other programs."""
        env = self.env(CONTROLLER)
        path = self.directory / "in-cluster"
        server = f"https://{env['KUBERNETES_SERVICE_HOST']}:{env['KUBERNETES_SERVICE_PORT']}"
        cluster = {"server": server, "certificate-authority": str(self.route / "ca.crt")}
        path.write_text(kubeconfig_text(cluster, {"tokenFile": str(self.route / "token")}))
        return path

    def probe(self, kind, name="discovery-proxy"):
        probe = self.containers[name][kind]["httpGet"]
        return answers(f"http://{POD_IP}:{self.ports[str(probe['port'])]}{probe['path']}")

    def _command(self, name):
        container = self.containers[name]
        env = self.env(name)
        args = (re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], arg) for arg in container["args"])
        return [PROXY, *(self._local(container, arg) for arg in args)]

    def _local(self, container, text):
        """A path that the container does not mount is a KeyError."""
        mounts = {m["mountPath"]: self.directory / m["name"] for m in container["volumeMounts"]}

        def mounted(match):
            folder, _, file = match[0].rpartition("/")
            return str(mounts.get(match[0]) or mounts[folder] / file)

        text = re.sub("|".join(self.ports), lambda match: self.ports[match[0]], text)
        return re.sub(r"(?<![^=])/.*", mounted, text)

    def _files(self, volume, objects):
        if "projected" in volume:
            return {"ca.crt": self.cluster.authority.pem.decode(), "namespace": "argocd"}
        if "configMap" in volume:
            name = volume["configMap"]["name"]
            return next(item["data"] for item in objects if item["metadata"]["name"] == name)
        annotations = self.template["metadata"].get("annotations", {})
        return {
            item["path"]: annotations[item["fieldRef"]["fieldPath"].split("'")[1]]
            for item in volume.get("downwardAPI", {}).get("items", ())
        }


def token_for(cluster, account, secret=None):
    """A real token. Bound to a Secret, it dies with that."""
    spec = {"audiences": []}
    if secret:
        create(cluster, "/api/v1/namespaces/argocd/secrets", {"metadata": {"name": secret}})
        spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Secret", "name": secret}
    path = f"/api/v1/namespaces/argocd/serviceaccounts/{account}/token"
    return create(cluster, path, {"spec": spec})["status"]["token"]
