"""Where an Argo CD Application deploys, and whether that is the cluster at hand."""

from dataclasses import dataclass
from typing import NamedTuple, Self

LOCAL_SERVER = "https://kubernetes.default.svc"
LOCAL_NAME = "in-cluster"


class Destination(NamedTuple):
    server: str = ""
    name: str = ""


@dataclass(frozen=True, slots=True)
class ClusterNames:
    """The addresses and the names by which Argo CD may call one cluster."""

    servers: tuple[str, ...]
    names: frozenset[str] = frozenset()
    # Whether the cluster Secrets were read, so that any other name is another cluster's.
    resolved: bool = False

    @classmethod
    def local(cls, url: str) -> Self:
        """Name the cluster that holds the Applications."""
        return cls((url, LOCAL_SERVER, f"{LOCAL_SERVER}.cluster.local"), frozenset({LOCAL_NAME}))

    @property
    def in_rules(self) -> tuple[str, ...]:
        """What a rule's `clusters` may match."""
        return (*self.servers, *self.names)

    def holds(self, destination: Destination) -> bool | None:
        """Whether a destination is this cluster. None for a name that may or may not be."""
        if destination.server:
            return address_of(destination.server) in map(address_of, self.servers)
        if not destination.name:  # its spec could not be read
            return None
        if destination.name in self.names:
            return True
        return False if self.resolved or destination.name == LOCAL_NAME else None

    def resolve(self, secrets: list[Destination]) -> Self:
        """Add the names that these cluster Secrets give to this cluster."""
        ours = {secret.name for secret in secrets if self.holds(Destination(secret.server))}
        taken = {secret.name for secret in secrets}
        return type(self)(self.servers, (self.names - taken) | ours, resolved=True)


def address_of(server: str) -> str:
    """Normalize a server's URL. With a query, people register one cluster several times."""
    return server.lower().partition("?")[0].rstrip("/").removesuffix(":443")
