"""The cluster that `fix` converts through, if it is given one."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.commands.common import Flags
from kube_discovery_proxy.commands.reaching import Connections
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.fix import webhook
from kube_discovery_proxy.kube.lists import ApiError
from kube_discovery_proxy.system import loop


@contextmanager
def connected(flags: Flags) -> Iterator[KnownCrds]:
    """Give what the cluster knows. `fix` works a file at a time, and so waits for each answer."""
    connections = Connections(flags)
    with asyncio.Runner(loop_factory=loop.new_loop) as runner:
        upstream, _ = runner.run(connections.one(flags["context"]))

        @cache
        def installed() -> list[Definition]:
            try:
                return runner.run(webhook.installed(upstream))
            except ApiError as error:
                raise UserError(f"cannot read the cluster's CRDs: {error}") from None

        try:
            yield KnownCrds(
                installed=installed,
                by_webhook=lambda *given: runner.run(webhook.converted(upstream, *given)),
            )
        finally:
            runner.run(connections.stack.aclose())
