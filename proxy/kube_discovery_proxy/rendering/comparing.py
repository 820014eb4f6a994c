"""What a chart stops rendering when it is offered other APIs."""

import re
from collections.abc import Callable
from functools import lru_cache, partial

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.rendering import documents
from kube_discovery_proxy.rendering.documents import Identity, Manifest, Output

_RANDOM = re.compile(r"\b(rand[A-Z]\w+|uuidv4|now|shuffle|gen[A-Z]\w+|htpasswd|bcrypt)\b")
# Two renders of a chart have most documents in common.
_named = lru_cache(512)(partial(documents.parsed, whole=False))

Objects = dict[Identity, Manifest]


def objects_of(output: Output) -> Objects:
    """Name the objects of a render. Their values hold only their names."""
    return {
        item.identity: item
        for document in output.documents
        for item in documents.manifests(document, _named(document.text))
    }


def lost(
    render: Callable[[Offer], Output], offer: Offer, before: Output, after: Output
) -> list[Manifest]:
    """Find the objects that only the render for `offer` has, but for those with a random name."""
    kept = objects_of(after)
    gone = {key: item for key, item in objects_of(before).items() if key not in kept}
    if gone and any(map(is_random, before.texts)):
        steady = objects_of(render(offer._replace(is_repeat=True)))
        return [item for key, item in gone.items() if key in steady]
    return list(gone.values())


@lru_cache(64)
def is_random(text: str) -> bool:
    return bool(_RANDOM.search(text))
