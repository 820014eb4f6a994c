"""Which clusters a command is about, and the ways to reach each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from kube_discovery_proxy.commands import connection
from kube_discovery_proxy.commands.common import Flags
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.gitops import cluster_secret, remote_endpoint
from kube_discovery_proxy.gitops.cluster_secret import Secret
from kube_discovery_proxy.gitops.destination import LOCAL_NAME, Destination, address_of
from kube_discovery_proxy.inventory import hub as hubs
from kube_discovery_proxy.inventory.hub import Hub
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.credentials import kubeconfig
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint, static_login
from kube_discovery_proxy.text import clip, without_passwords

_ADD_A_CONTEXT = "add a context for its server to the kubeconfig"


@dataclass(frozen=True)
class Member:
    """One cluster of a fleet."""

    name: str
    server: str
    # The best first. Each gives an endpoint, or raises `UserError`.
    ways: Sequence[Callable[[], Endpoint]] = ()
    is_hub: bool = False


@dataclass
class Connections:
    """It keeps each connection open until its stack is closed."""

    flags: Flags
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)

    async def open(self, endpoint: Endpoint) -> Upstream:
        return await self.stack.enter_async_context(aclosing(Upstream(endpoint)))

    def by_context(self, name: str | None) -> Endpoint:
        return connection.read_endpoint({**self.flags, "context": name})

    async def hub(self, context: str | None) -> Hub:
        return await hubs.read(await self.open(self.by_context(context)))

    async def one(self, context: str | None) -> tuple[Upstream, Hub | None]:
        """Reach one cluster and its hub. What is no context may be the name of a cluster Secret."""
        if not self.flags.get("hub_context"):
            return await self.open(self.by_context(context)), None
        endpoint = None if context and context not in self._servers else self.by_context(context)
        hub = await self.hub(self.flags["hub_context"])
        endpoint = endpoint or self.named(context or "", hub).ways[0]()
        is_hub = endpoint.context == self.flags["hub_context"]
        return (hub.upstream if is_hub else await self.open(endpoint)), hub

    def named(self, context: str, hub: Hub | None) -> Member:
        secrets = hub.secrets if hub and context not in self._servers else ()
        if secret := next((secret for secret in secrets if secret.title == context), None):
            return Member(
                context, _shown(secret.destination.server), [partial(self._by_secret, secret)]
            )
        if context not in self._servers:
            self.by_context(context)  # it says which contexts there are
        is_hub = bool(hub and hub.upstream.endpoint.context == context)
        return Member(
            context, _shown(self._servers[context]), [partial(self.by_context, context)], is_hub
        )

    def all_of(self, hub: Hub) -> list[Member]:
        """List the hub, and each cluster that its Argo CD knows."""
        own = hub.upstream.endpoint
        local = hub.names_of(hub.upstream)
        members = {address_of(own.url): Member(own.context or LOCAL_NAME, own.url, is_hub=True)}
        known: list[tuple[Destination, Secret | None]] = [(s.destination, s) for s in hub.secrets]
        if hub.gaps and hub.held:
            # With no Secrets to go by, the Applications tell which clusters there are.
            known += ((destination, None) for destination in hub.held.by_destination)
        for destination, secret in known:
            server = destination.server or self._servers.get(destination.name, "")
            key = address_of(server) or destination.name
            if (
                key
                and key not in members
                and not local.holds(Destination(server, destination.name))
            ):
                name = clip(destination.name or _shown(server))
                is_taken = any(member.name == name for member in members.values())
                name = f"{name} ({_shown(server)})" if is_taken else name
                members[key] = Member(
                    name, _shown(server), list(self._ways(server, destination.name, secret))
                )
        first, *others = members.values()
        return [first, *sorted(others, key=lambda member: member.name)]

    def _ways(
        self, server: str, name: str, secret: Secret | None
    ) -> Iterator[Callable[[], Endpoint]]:
        contexts = self._contexts_by_address.get(address_of(server), [])
        if contexts:
            yield partial(self.by_context, name if name in contexts else contexts[0])
        if secret:
            yield partial(self._by_secret, secret)

    def _by_secret(self, secret: Secret) -> Endpoint:
        try:
            remote = cluster_secret.parse(secret)
        except ValueError as error:
            raise UserError(
                f"its cluster Secret cannot be used: {error}; {_ADD_A_CONTEXT}"
            ) from None
        if not (remote.certificate or remote.authorization):
            raise UserError(
                "its cluster Secret has no token and no certificate, and a command that a Secret "
                f"names is never run; {_ADD_A_CONTEXT}"
            )
        keypair = (remote.certificate, remote.key) if remote.certificate else None
        login = static_login(remote.authorization, keypair)
        endpoint = remote_endpoint.of(remote, login, http2=self.flags.get("http2", True))
        return replace(endpoint, context=secret.title)

    @cached_property
    def _servers(self) -> dict[str, str]:
        return kubeconfig.servers(kubeconfig.locate(self.flags["kubeconfig"]))

    @cached_property
    def _contexts_by_address(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for context, server in self._servers.items():
            found.setdefault(address_of(server), []).append(context)
        found.pop("", None)
        return found


def _shown(server: str) -> str:
    return clip(without_passwords(server))
