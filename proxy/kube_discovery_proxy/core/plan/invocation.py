"""The commands that a result prints. Each reaches the same cluster with the same policy."""

import shlex
from dataclasses import dataclass

from kube_discovery_proxy import NAME
from kube_discovery_proxy.core.release import Release


@dataclass(frozen=True)
class Invocation:
    """How the command that made a result was called."""

    # The cluster, as a result names it.
    cluster: str = ""
    # The flags that chose the cluster and the policy, but for the target.
    flags: tuple[str, ...] = ()
    target: Release | None = None
    # The start of a command line on which kubectl reaches that cluster.
    kubectl: str = "kubectl"

    def migrate_crd(self, name: str) -> str:
        return self._command("crds", name, target=self.target)

    def migrate_releases(self, target: Release | None) -> str:
        return self._command("releases", target=target)

    def _command(self, *words: str, target: Release | None) -> str:
        targeting = ("-t", str(target)) if target else ()
        return shlex.join([NAME, "migrate", *words, *targeting, "--write", *self.flags])
