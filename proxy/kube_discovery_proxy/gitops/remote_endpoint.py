"""The way to a cluster that a cluster Secret describes."""

from kube_discovery_proxy.gitops.cluster_secret import RemoteCluster
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint, Login, proxy_from_environment


def of(remote: RemoteCluster, login: Login, *, http2: bool) -> Endpoint:
    return Endpoint(
        url=str(remote.server.with_user(None).with_query(None)).rstrip("/"),
        login=login,
        authority=remote.authority or None,
        insecure=remote.insecure,
        server_name=remote.server_name or None,
        proxy_url=remote.proxy_url or proxy_from_environment(remote.server),
        http2=http2,
        secret=remote.secret,
    )
