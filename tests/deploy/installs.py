"""deploy/, rendered by real kustomize and helm over stand-ins for the three upstream installs."""

import json
import os

import yaml

from kube_discovery_proxy import __version__
from tests.support.clients import ROOT, chart, helm_binary, kustomize_binary, run

DEPLOY = ROOT / "deploy"
INSTALLS = ["sidecar", "native-sidecar", "helm", "operator"]
IMAGE = "registry.example/kube-discovery-proxy:test"

# The names that the patches rely on, and a variable of upstream's that they must leave alone.
CONTROLLER = """
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: argocd-application-controller}
spec:
  serviceName: controller
  selector: {matchLabels: {app.kubernetes.io/name: argocd-application-controller}}
  template:
    metadata: {labels: {app.kubernetes.io/name: argocd-application-controller}}
    spec:
      serviceAccountName: their-own
      containers:
        - name: argocd-application-controller
          image: argocd
          args: [/usr/local/bin/argocd-application-controller]
          env:
            - name: ARGOCD_K8S_CLIENT_MAX_IDLE_CONNECTIONS
              valueFrom: {configMapKeyRef: {name: params, key: max, optional: true}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
"""


def kustomize(directory):
    output = run(kustomize_binary(), "build", directory).stdout
    return list(yaml.safe_load_all(output))


def render(install, directory, mode=None, remote=False):
    """The install's objects, the StatefulSet last. With `mode`, its policy is changed first."""
    directory.mkdir(exist_ok=True)
    if install == "operator":
        return [_from_operator(directory, mode, remote)]
    if install == "helm":
        return [_from_chart(directory, mode, remote)]
    kustomization = {
        "namespace": "argocd",
        "resources": ["controller.yaml"],
        "components": [os.path.relpath(DEPLOY / "kustomize" / install, directory)],
        "images": [{"name": "kube-discovery-proxy", "newName": IMAGE}],
    }
    if remote:
        kustomization["components"] += [
            os.path.relpath(DEPLOY / "kustomize/remote-clusters", directory)
        ]
    if mode:
        policy = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"policy.yaml": f"mode: {mode}"}}
        policy["metadata"] = {"name": "kube-discovery-proxy"}
        kustomization["patches"] = [{"patch": yaml.safe_dump(policy)}]
    (directory / "controller.yaml").write_text(CONTROLLER)
    (directory / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    return sorted(kustomize(directory), key=lambda item: item["kind"] == "StatefulSet")


def _with(settings, sidecars):
    """Put `controller` settings into the StatefulSet, as both the chart and the operator do."""
    workload = yaml.safe_load(CONTROLLER)
    template = workload["spec"]["template"]
    template["metadata"]["annotations"] = settings.get("podAnnotations", {})
    pod = template["spec"]
    pod["containers"][0] |= {key: settings[key] for key in ("env", "volumeMounts")}
    pod["containers"] += settings[sidecars]
    pod |= {key: settings[key] for key in ("initContainers", "volumes")}
    return workload


def _from_chart(directory, mode, remote):
    template = "{{ tpl (toYaml .Values.controller) . }}"
    flags = ["--values", DEPLOY / "helm/values.yaml", f"--set=discoveryProxy.image={IMAGE}"]
    flags += ["--values", DEPLOY / "helm/remote-clusters.yaml"] if remote else []
    if mode:
        flags.append(f"--set=controller.podAnnotations.kube-discovery-proxy/policy=mode: {mode}")
    output = run(helm_binary(), "template", chart(directory, template), *flags).stdout
    return _with(yaml.safe_load(output), "extraContainers")


def _from_operator(directory, mode, remote):
    patch = (DEPLOY / "operator/patch.yaml").read_text()
    patch = patch.replace(f"kube-discovery-proxy:{__version__}", IMAGE, 1)
    patch = patch.replace("value: preferred", f"value: {mode or 'preferred'}")
    resource = {"apiVersion": "argoproj.io/v1beta1", "kind": "ArgoCD", "metadata": {"name": "a"}}
    resource |= yaml.safe_load(patch)
    if remote:  # kustomize applies a JSON patch as kubectl does
        steps = {
            "target": {"kind": "ArgoCD"},
            "patch": (DEPLOY / "operator/remote-clusters.yaml").read_text(),
        }
        (directory / "a.json").write_text(json.dumps(resource))
        (directory / "kustomization.yaml").write_text(
            json.dumps({"resources": ["a.json"], "patches": [steps]})
        )
        (resource,) = kustomize(directory)
    return _with(resource["spec"]["controller"], "sidecarContainers")
