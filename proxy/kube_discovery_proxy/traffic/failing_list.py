"""A kind whose list fails for Argo CD. One such list fails its cache of the whole cluster."""

import json
import re

import msgspec

from kube_discovery_proxy.apis.names import Api

NO_FALLBACK = "none"

_CONVERSION = re.compile(r"conversion webhook for [^/\s]+/([^,\s]+)")


class FailingList(msgspec.Struct, frozen=True):
    api: str
    kind: str
    # The version from which Argo CD is answered instead.
    fallback: str
    # The apiserver's own.
    error: str
    message: str
    next_step: str


def stored_version(error: str) -> str | None:
    """Find in a conversion's error the version of the object that was not converted."""
    match = _CONVERSION.search(error)
    return match[1] if match else None


def timed_out(stored: Api) -> str:
    """Word an error for a webhook that hangs, so that `stored_version` can read it."""
    return f"no answer in time; the conversion webhook for {stored.group_version} seems to hang"


def explain(api: Api, kind: str, error: str, fallback: str) -> FailingList:
    name = f"{kind or api.resource} ({api})"
    what = "conversion webhook" if stored_version(error) else "server"
    remedy = f"Repair the {what} of {api.resource}.{api.group or 'core'}."
    if fallback:
        message = (
            f"{name} cannot be listed, so Argo CD is answered from {fallback}. "
            "Only applications that have it in another version fail."
        )
        return FailingList(str(api), kind, fallback, error, message, remedy)
    entry = json.dumps({"apiGroups": [api.group], "kinds": [kind or "*"]})
    return FailingList(
        str(api),
        kind,
        NO_FALLBACK,
        error,
        f"{name} cannot be listed, so Argo CD can sync no application on this cluster.",
        f"{remedy} Until then, Argo CD goes on without that kind, and neither syncs nor deletes "
        f"its objects, if you add this entry to resource.exclusions in argocd-cm: {entry}",
    )
