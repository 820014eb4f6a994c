"""The programs that the proxy tells apart, by their `User-Agent` and by how they ask."""

import re
from enum import Enum, auto

# These two are built on client-go too, but render no chart. kubectl may be saved with its version.
_RENDERS_NO_CHART = re.compile(r"(kubectl|kube-controller-manager)([-_.]?v?[\d.]+)?(\.exe)?/")
# client-go's discovery client always has a time limit, and tells the server.
_TIME_LIMIT = re.compile(r"[?&]timeout=")


class Client(Enum):
    ARGO_CD = auto()
    # Helm, and whatever is named after it, such as Flux's helm-controller and helmfile.
    HELM = auto()
    # Any other program on client-go. It may hold Helm as a library, and then sends its own name.
    CLIENT_GO = auto()
    OTHER = auto()

    @classmethod
    def of(cls, user_agent: str, discovery_target: str = "") -> "Client":
        """Tell the client. Only a request for discovery shows whether it is on client-go."""
        if user_agent.startswith("argocd"):
            return cls.ARGO_CD
        if user_agent[:4].lower() == "helm":
            return cls.HELM
        if _TIME_LIMIT.search(discovery_target) and not _RENDERS_NO_CHART.match(user_agent):
            return cls.CLIENT_GO
        return cls.OTHER
