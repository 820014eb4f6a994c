"""The commands that a result prints. Each reaches the same cluster with the same policy."""

import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.findings.remedies import (
    AllowPause,
    ApplyChartCrds,
    DropWebhooks,
    Fix,
    FixBump,
    Holder,
    Kubectl,
    MigrateCrds,
    MigrateReleases,
    OnCluster,
    Pause,
    Remedy,
    Resume,
    ScanForVendor,
)
from kube_discovery_proxy.gitops.applications import SKIP_RECONCILE

_NO_WEBHOOK = '--patch={"spec":{"conversion":{"strategy":"None","webhook":null}}}'


@dataclass(frozen=True)
class Invocation:
    """How the command that made a result was called."""

    # The cluster, as a result names it. `scan` has none.
    cluster: str = ""
    # For `plan` and `migrate`: the flags that chose the cluster and the policy, but for the target.
    # For `scan`: the arguments that chose the files.
    flags: tuple[str, ...] = ()
    target: Release | None = None
    # The start of a command line on which kubectl reaches that cluster, and its hub.
    kubectl: str = "kubectl"
    hub_kubectl: str = "kubectl"
    # False for a cluster that only its Secret on the hub reaches, which kubectl cannot use.
    has_context: bool = True
    # For a fleet: how each of its clusters is reached, by its name.
    members: Mapping[str, "Invocation"] = field(default_factory=dict)

    def spell(self, remedy: Remedy) -> str:  # noqa: C901 - one case for each remedy
        match remedy:
            case Fix():
                return self._fix(remedy)
            case FixBump(base):
                return shlex.join([NAME, "fix", f"--base={base}", "--write", *self.flags])
            case OnCluster(cluster, own):
                return self.members[cluster].spell(own)
            case MigrateCrds(names, store):
                storing = [f"--store={store}"] if store else []
                flags = *storing, *_targeting(self.target), "--write", *self.flags
                return shlex.join([NAME, "migrate", "crds", *flags, *names])
            case MigrateReleases(target, drops_removed):
                dropping = ["--drop-removed"] if drops_removed else []
                flags = *_targeting(target), *dropping, "--write", *self.flags
                return shlex.join([NAME, "migrate", "releases", *flags])
            case Pause(holder):
                return self._pausing(holder, pause=True)
            case AllowPause(namespace, name):
                return self._allowing_a_pause(namespace, name)
            case Resume(holder):
                return self._pausing(holder, pause=False)
            case ScanForVendor(vendor, release):
                return shlex.join([NAME, "scan", *self.flags, f"--upgrade={vendor}={release}"])
            case ApplyChartCrds(chart):
                shown = shlex.join(["helm", "show", "crds", chart or "CHART"])
                return f"{shown} | {self.kubectl} apply --server-side --force-conflicts -f -"
            case DropWebhooks(names):
                return self.spell(Kubectl(("patch", "crd", *names, "--type=merge", _NO_WEBHOOK)))
            case Kubectl(arguments):
                return f"{self.kubectl} {shlex.join(arguments)}"

    def _fix(self, fix: Fix) -> str:
        """Spell `fix` for the current folder."""
        asked = (
            f for f in self.flags if f.startswith(("--config=", "--crds=", "--upgrade=", "--base="))
        )
        reaching = [f for f in self.flags if f.startswith(("--kubeconfig=", "--context="))]
        if not self.has_context:
            reaching += (flag for flag in self.flags if flag.startswith("--hub-context="))
        is_direct = bool(reaching) and (
            fix.needs_cluster or bool(fix.crds and not self.has_context)
        )
        source = reaching if is_direct else ["--crds=-"] if fix.crds else []
        allowing = ["--allow-group-change"] if fix.allows_group_change else []
        command = shlex.join(
            [NAME, "fix", *_targeting(fix.target), *source, *asked, *allowing, "--write", "."]
        )
        if is_direct or not fix.crds:
            return command
        return f"{self.kubectl} get crd {shlex.join(fix.crds)} -o json | {command}"

    def _pausing(self, holder: Holder, *, pause: bool) -> str:
        where = f"--namespace={holder.namespace}", holder.name
        if holder.is_argo_cds:
            mark = f"{SKIP_RECONCILE}=true" if pause else f"{SKIP_RECONCILE}-"
            words = shlex.join(["annotate", "--overwrite", *where, mark])
            return f"{self.hub_kubectl} {words}"
        patch = f'--patch={{"spec":{{"suspend":{str(pause).lower()}}}}}'
        # As this manager, a parent Kustomization leaves the change in place.
        manager = "--field-manager=flux-client-side-apply"
        return self.spell(Kubectl(("patch", *where, manager, "--type=merge", patch)))

    def _allowing_a_pause(self, namespace: str, name: str) -> str:
        """Add to the annotations that an ApplicationSet preserves, or else start that list."""
        patch = ["patch", f"--namespace={namespace}", f"applicationsets.argoproj.io/{name}"]
        added = [
            {"op": "add", "path": "/spec/preservedFields/annotations/-", "value": SKIP_RECONCILE}
        ]
        started = {"spec": {"preservedFields": {"annotations": [SKIP_RECONCILE]}}}
        adding = shlex.join([*patch, "--type=json", f"--patch={json.dumps(added)}"])
        starting = shlex.join([*patch, "--type=merge", f"--patch={json.dumps(started)}"])
        return f"{self.hub_kubectl} {adding} 2>/dev/null || {self.hub_kubectl} {starting}"


def joined(remedies: Iterable[Remedy]) -> list[Remedy]:
    """Give each remedy once, with one migration for all the CRDs that need the same.

    One that moves the storage version does all else too, so no other names those CRDs.
    """
    unique = dict.fromkeys(remedies)
    by_cluster: dict[str, list[Remedy]] = {}
    for own in [remedy for remedy in unique if isinstance(remedy, OnCluster)]:
        by_cluster.setdefault(own.cluster, []).append(own.remedy)
        del unique[own]
    on_clusters = (OnCluster(name, r) for name, own in by_cluster.items() for r in joined(own))
    migrations = [remedy for remedy in unique if isinstance(remedy, MigrateCrds)]
    store_of: dict[str, str] = {}
    for migration in sorted(migrations, key=lambda migration: not migration.store):
        for name in migration.names:
            store_of.setdefault(name, migration.store)
    merged = (
        MigrateCrds(tuple(name for name in store_of if store_of[name] == store), store)
        for store in dict.fromkeys(store_of.values())
    )
    return [
        *(remedy for remedy in unique if not isinstance(remedy, MigrateCrds)),
        *merged,
        *on_clusters,
    ]


def _targeting(target: Release | None) -> tuple[str, ...]:
    return ("-t", str(target)) if target else ()
