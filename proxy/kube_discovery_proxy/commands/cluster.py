"""How `plan` and `migrate` read a cluster, and what their printed commands carry on."""

import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import click

from kube_discovery_proxy.commands import base
from kube_discovery_proxy.commands.common import Flags
from kube_discovery_proxy.commands.reaching import Connections
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.inventory import cluster
from kube_discovery_proxy.inventory.cluster import Inventory, Scope
from kube_discovery_proxy.kube.credentials import kubeconfig, serviceaccount
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint
from kube_discovery_proxy.output.remedies import Invocation
from kube_discovery_proxy.output.screen import progress
from kube_discovery_proxy.plan import bumps
from kube_discovery_proxy.policy import Policy
from kube_discovery_proxy.system import yamlfile

# The flags that a printed command carries on, unless they are unset or have the value given here.
_CARRIED: dict[str, object] = {
    **dict.fromkeys(("config", "exclude", "keep", "hub_context", "namespace", "upgrade", "base")),
    "http2": True,
    "service_account_dir": serviceaccount.DEFAULT_DIRECTORY,
}


def invocation_of(flags: Flags, endpoint: Endpoint, policy: Policy) -> Invocation:
    """Spell out all that chose the cluster, since a variable or the current context can change."""
    words = []
    kubectl = ["kubectl"]
    if not endpoint.in_pod and (flags["kubeconfig"] or os.environ.get("KUBECONFIG")):
        paths = [str(path.absolute()) for path in kubeconfig.locate(flags["kubeconfig"])]
        words.append(f"--kubeconfig={os.pathsep.join(paths)}")
        # kubectl's own flag takes only one file.
        several = ["env", f"KUBECONFIG={os.pathsep.join(paths)}", "kubectl"]
        kubectl = several if len(paths) > 1 else [*kubectl, *words]
    own = [f"--context={endpoint.context}"] if endpoint.context else []
    words += own
    for parameter in click.get_current_context().command.params:
        name = parameter.name or ""
        if name in _CARRIED and flags[name] != _CARRIED[name]:
            words += _spelled(parameter, flags[name])
    words += (f"--crds={path}" for path in crd_paths(flags))
    at_hub = [f"--context={flags['hub_context']}"] if flags["hub_context"] else own
    where = f"{endpoint.url} (context {endpoint.context})" if endpoint.context else endpoint.url
    return Invocation(
        where,
        tuple(words),
        policy.target_version,
        shlex.join(kubectl + own),
        shlex.join(kubectl + at_hub),
        has_context=not endpoint.secret,
    )


def crd_paths(flags: Flags) -> list[Path]:
    """Give those of --crds that can be read again, which a pipe cannot."""
    paths = (Path(name).absolute() for name in flags["crds"] if name != "-")
    return [path for path in paths if path.is_dir() or path.is_file()]


def _spelled(parameter: click.Parameter, value: object) -> list[str]:
    if parameter.secondary_opts:
        is_on = yamlfile.boolean(str(value))
        return [(parameter.opts if is_on else parameter.secondary_opts)[-1]]
    values = value if isinstance(value, tuple | list) else [value]
    return [f"{parameter.opts[-1]}={v.absolute() if isinstance(v, Path) else v}" for v in values]


@asynccontextmanager
async def inventory_of(flags: Flags, policy: Policy) -> AsyncIterator[tuple[Inventory, Invocation]]:
    """Read the cluster that the flags name, with no charts, and stay connected to it."""
    review = base.review(flags, policy) if flags["base"] is not None else None
    connections = Connections(flags)
    async with connections.stack:
        upstream, hub = await connections.one(flags["context"])
        if review:
            policy = base.asking_about(policy, await bumps.reaching(upstream, hub, review.bumps))
        scope = Scope(uses.may_be_found, flags["namespace"])
        inventory = await cluster.read(upstream, hub, policy, scope, progress)
        yield inventory, invocation_of(flags, upstream.endpoint, policy)
