"""The commands that a result prints. Each reaches the same cluster with the same policy."""

import shlex
from collections.abc import Collection, Iterable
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
    # The start of a command line on which kubectl reaches that cluster, and its hub.
    kubectl: str = "kubectl"
    hub_kubectl: str = "kubectl"
    namespaces: tuple[str, ...] = ()
    reads_charts: bool = False
    # Whether a policy was given, so that the user wants to hear what the proxy would do.
    has_policy: bool = True
    # Whether the new CRDs came through a pipe, so that no command can name them again.
    has_piped_crds: bool = False

    def fix(self, target: Release | None, crds: Collection[str]) -> str:
        """Spell `fix` for the current folder. It is given the cluster's own CRDs of these names."""
        asked = (f for f in self.flags if f.startswith(("--config=", "--crds=", "--upgrade=")))
        words = [
            NAME,
            "fix",
            *_targeting(target),
            *["--crds=-"] * bool(crds),
            *asked,
            "--write",
            ".",
        ]
        pipe = f"{self.kubectl} get crd {shlex.join(crds)} -o json | " if crds else ""
        return pipe + shlex.join(words)

    def migrate_crd(self, name: str, *flags: str) -> str:
        words = "migrate", "crds", *flags, *_targeting(self.target), "--write", *self.flags, name
        return shlex.join([NAME, *words])

    def migrate_releases(self, target: Release | None, *flags: str) -> str:
        words = "migrate", "releases", *_targeting(target), *flags, "--write", *self.flags
        return shlex.join([NAME, *words])


def joined(commands: Iterable[str]) -> list[str]:
    """Give each command once, with one migration for all the CRDs that need the same.

    One that moves the storage version does all else too, so no other names those CRDs.
    """
    names: dict[str, dict[str, None]] = {}
    for command in sorted(
        commands, key=lambda each: (_is_migration(each), " --store=" not in each)
    ):
        start, name = command.rsplit(" ", 1) if _is_migration(command) else (command, "")
        if not (name and any(name in each for each in names.values())):
            names.setdefault(start, {})[name] = None
    return [" ".join([start, *filter(None, rest)]) for start, rest in names.items()]


def _is_migration(command: str) -> bool:
    return command.startswith(f"{NAME} migrate crds ")


def _targeting(target: Release | None) -> tuple[str, ...]:
    return ("-t", str(target)) if target else ()
