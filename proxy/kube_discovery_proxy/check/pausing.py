"""Pausing what syncs a CRD, since a sync would move its storage version back."""

import shlex
from typing import NamedTuple

from kube_discovery_proxy.check.invocation import Invocation
from kube_discovery_proxy.gitops import listing
from kube_discovery_proxy.gitops.applications import SKIP_RECONCILE, AnyApplication, Application


class Holder(NamedTuple):
    """An application that has a CRD among its objects."""

    title: str
    namespace: str
    # As kubectl names it.
    name: str
    is_paused: bool
    is_active: bool

    @classmethod
    def of(cls, item: AnyApplication) -> "Holder":
        kind = next(each for each in listing.TYPES if isinstance(item, each.shape))
        name = f"{kind.resource}.{kind.group}/{item.metadata.name}"
        is_paused = item.is_paused if isinstance(item, Application) else item.spec.suspend
        syncs = item.syncs_itself if isinstance(item, Application) else True
        return cls(item.title, item.metadata.namespace, name, is_paused, syncs and not is_paused)

    def command(self, invocation: Invocation, *, pause: bool) -> str:
        """Spell the command that pauses it, or that resumes it."""
        where = f"--namespace={self.namespace}", self.name
        if self.name.startswith(listing.ARGO_CD.resource):
            mark = f"{SKIP_RECONCILE}=true" if pause else f"{SKIP_RECONCILE}-"
            return (
                f"{invocation.hub_kubectl} {shlex.join(['annotate', '--overwrite', *where, mark])}"
            )
        patch = f'--patch={{"spec":{{"suspend":{str(pause).lower()}}}}}'
        return f"{invocation.kubectl} {shlex.join(['patch', *where, '--type=merge', patch])}"
