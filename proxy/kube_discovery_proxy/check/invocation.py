"""The commands that a result prints. Each reaches the same cluster with the same policy."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis.release import Release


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
    namespaces: tuple[str, ...] = ()
    reads_charts: bool = False
    # Whether a policy was given, so that the user wants to hear what the proxy would do.
    has_policy: bool = True

    def migrate_crd(self, name: str, *flags: str) -> str:
        return f"{self._command('crds', *flags, target=self.target)} {shlex.quote(name)}"

    def migrate_releases(self, target: Release | None) -> str:
        return self._command("releases", target=target)

    def _command(self, *words: str, target: Release | None) -> str:
        targeting = ("-t", str(target)) if target else ()
        return shlex.join([NAME, "migrate", *words, *targeting, "--write", *self.flags])


def joined(commands: Iterable[str]) -> list[str]:
    """Give each command once, and make one of those that differ only in the CRD that they name."""
    names: dict[str, dict[str, None]] = {}
    for command in commands:
        is_migration = command.startswith(f"{NAME} migrate crds ")
        start, name = command.rsplit(" ", 1) if is_migration else (command, "")
        names.setdefault(start, {})[name] = None
    return [" ".join([start, *filter(None, rest)]) for start, rest in names.items()]
