"""Add the sidecar to the argo-cd chart's values or to an ArgoCD resource, or take it out again.

It reads them on stdin, and prints the result. Helm and a merge patch would each replace your lists.
This keeps your entries, in their places, and what you have set on an earlier sidecar.
"""

import argparse
import json
import sys
from pathlib import Path

import yaml

HERE = Path(__file__).parent
PREFIX = "discovery-proxy"
ANNOTATIONS = "kube-discovery-proxy/"
CONTAINERS = ("initContainers", "extraContainers", "sidecarContainers")
# What releases before 0.4.0 gave the controller.
EARLIER = [
    {"name": "ARGOCD_FAKE_IN_CLUSTER", "value": "true"},
    {"name": "KUBECONFIG", "value": "/var/run/kube-discovery-proxy/kubeconfig"},
    "--context=argocd-settings",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--image", help="add the sidecar with this image, or upgrade it")
    action.add_argument("--remove", action="store_true", help="take the sidecar out")
    options = parser.parse_args()

    document = read(sys.stdin.buffer.read())
    is_chart = document.get("kind") != "ArgoCD"
    holder = document if is_chart else document.setdefault("spec", {})
    ours = read((HERE / ("helm/values.yaml" if is_chart else "operator/patch.yaml")).read_bytes())
    ours = ours.get("spec", ours)["controller"]
    controller = holder["controller"] = holder.get("controller") or {}

    earlier = remove(controller, ours)
    if options.remove:
        holder.pop("discoveryProxy", None)
        annotations = controller.get("podAnnotations") or {}
        for name in [name for name in annotations if name.startswith(ANNOTATIONS)]:
            del annotations[name]
    else:
        add(controller, ours, earlier, None if is_chart else options.image)
        holder |= {"discoveryProxy": {"image": options.image}} if is_chart else {}
    # JSON is YAML too, and in it no text can be taken for a number.
    print(json.dumps(document, indent=2, default=str))


def read(data: bytes) -> dict:
    """For a release with no values, helm prints `null`. When it fails, it prints nothing."""
    try:
        document = json.loads(data) if data.lstrip().startswith(b"{") else yaml.safe_load(data)
    except (ValueError, yaml.YAMLError):
        sys.exit("Error: the input is neither JSON nor YAML; get it with -o json")
    if not data.strip() or not isinstance(document or {}, dict) or "items" in (document or {}):
        sys.exit("Error: expected the values of one release, or one ArgoCD resource, on stdin")
    return document or {}


def remove(controller: dict, ours: dict) -> dict:
    """Take our entries out of the controller's lists, and return them by name."""
    removed = {}
    for key in (*ours, "extraArgs", "extraCommandArgs"):
        entries = controller.get(key)
        if isinstance(entries, list):
            controller[key] = []
            for entry in entries:
                if isinstance(entry, dict) and entry.get("name", "").startswith(PREFIX):
                    removed[key, entry["name"]] = entry
                elif entry not in (*EARLIER, *ours["env"]):
                    controller[key].append(entry)
            if entries and not controller[key]:
                del controller[key]
    return removed


def add(controller: dict, ours: dict, earlier: dict, image: str | None) -> None:
    for key, field in (("env", "name"), ("volumeMounts", "mountPath")):
        for entry in controller.get(key) or ():
            if entry[field].rstrip("/") in [each[field] for each in ours[key]]:
                sys.exit(
                    f"Error: controller.{key} has {entry[field]}, which the sidecar must set; "
                    "take it out, and give it to the sidecar's containers if they need it"
                )
    for key, entries in ours.items():
        if isinstance(entries, dict):
            controller[key] = entries | (controller.get(key) or {})
            continue
        if key in CONTAINERS:
            entries = [container(e, earlier.get((key, e["name"]), {}), image) for e in entries]
        controller[key] = [*(controller.get(key) or ()), *entries]


def container(ours: dict, earlier: dict, image: str | None) -> dict:
    """Our container, with the variables, flags, mounts and resources that you gave it before."""
    flags = {arg.partition("=")[0] for arg in ours["args"]} | {"--write-kubeconfig"}
    args = [arg for arg in earlier.get("args", ()) if arg.partition("=")[0] not in flags]
    mounts = [m for m in earlier.get("volumeMounts", ()) if not m["name"].startswith(PREFIX)]
    lists = {"args": ours["args"] + args, "volumeMounts": ours["volumeMounts"] + mounts}
    return ours | earlier | lists | {"image": image or ours["image"]}


if __name__ == "__main__":
    main()
