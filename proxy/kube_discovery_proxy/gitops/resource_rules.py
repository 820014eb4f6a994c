"""The exclusions, inclusions and selectors of argocd-cm, as the controller must see them.

Argo CD drops manifests by their destination's name, but picks its watches by the address that it
connects to. Were a rule to miss the proxy's address, it would prune what the rule protects.
"""

from collections.abc import Iterator
from contextlib import suppress

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from kube_discovery_proxy.gitops import globs
from kube_discovery_proxy.system import yamltext

CONFIG_MAP = "argocd-cm"
KEYS = ("resource.exclusions", "resource.inclusions", "resource.selectors")
# An empty list would match every cluster.
_NO_CLUSTER = "none"


def aliased(text: str, apiserver: str, proxy: str) -> str:
    """Change the rules so that each matches the proxy's address just if it matches the apiserver's.

    They match every other address as before. Text that Argo CD would refuse is left to it.
    """
    with suppress(yaml.YAMLError):
        root = next(yamltext.nodes(text.encode()), None)
        rules = root.value if isinstance(root, SequenceNode) else ()
        lists = {id(clusters): clusters for rule in rules for clusters in _clusters(rule, set())}
        if root and sum(_alias(clusters, apiserver, proxy) for clusters in lists.values()):
            return str(yaml.serialize(root))
    return text


def _clusters(rule: Node, seen: set[int]) -> Iterator[SequenceNode]:
    """Go takes a key in any letter case."""
    if id(rule) in seen or not isinstance(rule, MappingNode):
        return
    seen.add(id(rule))
    for key, value in rule.value:
        if str(key.value).lower() == "clusters" and isinstance(value, SequenceNode):
            yield value
        elif key.value == "<<":
            for base in value.value if isinstance(value, SequenceNode) else [value]:
                yield from _clusters(base, seen)


def _alias(clusters: SequenceNode, apiserver: str, proxy: str) -> bool:
    """Change one list in place, and say whether it needed that."""
    listed = [node.value for node in clusters.value if isinstance(node, ScalarNode)]
    is_meant = any(globs.matches(glob, apiserver) for glob in listed)
    hits = [glob for glob in listed if globs.matches(glob, proxy)]
    if is_meant == bool(hits):
        return False
    if is_meant:
        listed.append(proxy)
    else:
        kept = (globs.without(glob, proxy) if glob in hits else [glob] for glob in listed)
        listed = [glob for globs_left in kept for glob in globs_left] or [_NO_CLUSTER]
    clusters.value = [ScalarNode("tag:yaml.org,2002:str", glob, style='"') for glob in listed]
    return True
