"""A rendered pod run as processes: folders for its volumes, and free ports for its own."""

import re
import secrets
from collections import defaultdict

from kube_discovery_proxy.sandbox.process import Process, free_port
from tests.support.clients import PROXY, answers, run

POD_IP = "127.0.0.2"


class Pod:
    def __init__(self, objects, directory, cluster):
        self.template = objects[-1]["spec"]["template"]
        spec = self.template["spec"]
        self.containers = {c["name"]: c for c in spec["initContainers"] + spec["containers"]}
        self.directory, self.cluster = directory, cluster
        self.ports = {"7443": str(free_port()), "7080": str(free_port())}
        self.service_account = directory / "serviceaccount"
        self.service_account.mkdir(parents=True)
        (self.service_account / "ca.crt").write_bytes(cluster.authority.pem)
        (self.service_account / "namespace").write_text("argocd")
        for volume in spec["volumes"]:
            (directory / volume["name"]).mkdir()
            for name, content in self._files(volume, objects).items():
                (directory / volume["name"] / name).write_text(content)

    def project(self, token):
        (draft := self.service_account / "draft").write_text(token)
        draft.replace(self.service_account / "token")

    def env(self, name):
        container = self.containers[name]
        annotations = self.template["metadata"]["annotations"].items()
        fields = defaultdict(str, {f"metadata.annotations['{key}']": v for key, v in annotations})
        fields["status.podIP"] = POD_IP
        return {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.cluster.port),
            "KUBE_DISCOVERY_PROXY_SERVICE_ACCOUNT_DIR": str(self.service_account),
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

    def probe(self, kind, name="discovery-proxy"):
        probe = self.containers[name][kind]["httpGet"]
        return answers(f"http://{POD_IP}:{self.ports[str(probe['port'])]}{probe['path']}")

    def _command(self, name):
        container, env = self.containers[name], self.env(name)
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
        if "configMap" in volume:
            name = volume["configMap"]["name"]
            return next(item["data"] for item in objects if item["metadata"]["name"] == name)
        annotations = self.template["metadata"]["annotations"]
        return {
            item["path"]: annotations[item["fieldRef"]["fieldPath"].split("'")[1]]
            for item in volume.get("downwardAPI", {}).get("items", ())
        }
