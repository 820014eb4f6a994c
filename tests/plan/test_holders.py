"""Who is paused, and in which order. tests/argo has a real ApplicationSet."""

import json

from kube_discovery_proxy.gitops import applications
from kube_discovery_proxy.inventory.holders import Holders
from kube_discovery_proxy.output.remedies import Invocation
from tests.support.manifests import flux

GROUP = "kustomize.toolkit.fluxcd.io"


def test_each_kustomization_above_a_crds_is_paused_first_and_a_root_may_hold_itself():
    holders = Holders()
    for name, children in {"crds": [], "infra": ["crds"], "root": ["infra", "root"]}.items():
        entries = ((f"default_{child}_{GROUP}_Kustomization", "v1") for child in children)
        document = json.dumps(flux("Kustomization", name, *entries)).encode()
        item = applications.decode(document, applications.Kustomization)
        holders.add_children(item)
        if name == "crds":
            holders.add_crd(item, "widgets.ex.io")
    (holder,) = holders.by_crd()["widgets.ex.io"]
    commands = [Invocation().spell(pause).split() for pause in holder.pauses()]
    assert [words[3].partition("/")[2] for words in commands] == ["root", "infra", "crds"]
    assert all("--field-manager=flux-client-side-apply" in words for words in commands)
