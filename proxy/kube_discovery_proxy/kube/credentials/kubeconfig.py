"""Kubeconfig files, found, merged and read by kubectl's rules.

kubernetes-asyncio's loader is not used. It lets the last file's current-context win where kubectl
takes the first, ignores `as` and `provideClusterInfo`, cannot end a hanging plugin, and
refreshes OIDC tokens without verifying the provider's certificate.
"""

import base64
import binascii
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from yaml import MappingNode, Node
from yarl import URL

from kube_discovery_proxy import NAME
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials import kuberc
from kube_discovery_proxy.kube.credentials.endpoint import (
    Endpoint,
    Login,
    Material,
    bearer,
    proxy_from_environment,
    read,
    static_login,
)
from kube_discovery_proxy.kube.credentials.execplugin import ExecPlugin
from kube_discovery_proxy.kube.credentials.oidc import OidcProvider
from kube_discovery_proxy.system import yamlfile
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.system.yamlfile import Reader
from kube_discovery_proxy.text import suggest

Fields = Mapping[str, Node]

_FILE_KEYS = "apiVersion kind preferences extensions current-context clusters contexts users"
_KEYS = {
    "context": "cluster user namespace extensions",
    "cluster": "server certificate-authority certificate-authority-data insecure-skip-tls-verify "
    "tls-server-name proxy-url disable-compression min-connection-pool-size extensions",
    "user": "token tokenFile client-certificate client-certificate-data client-key client-key-data "
    "username password as as-uid as-groups as-user-extra exec auth-provider extensions",
    "exec": "apiVersion command args env installHint provideClusterInfo interactiveMode",
}
# kubectl ignores a key in another spelling, and so must this: to honour one could change who is
# trusted, or who logs in. Without these two kubectl reaches no cluster, so they can be forgiven.
_FORGIVEN = ("current-context", "server")
_IMPERSONATION = {"User": "as", "Uid": "as-uid", "Group": "as-groups"}
_TRUE = ("true", "yes", "y", "on")
_FALSE = ("false", "no", "n", "off")
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


def locate(flag: str | None) -> list[Path]:
    """Find the files to merge: the flag's, or those of KUBECONFIG or ~/.kube/config that exist."""
    listed = flag or os.environ.get("KUBECONFIG") or "~/.kube/config"
    # os.path, because Path.expanduser fails for a user who has no home.
    whole, *parts = (
        Path(os.path.expanduser(name))  # noqa: PTH111
        for name in (listed, *filter(None, listed.split(os.pathsep)))
    )
    found = [path for path in parts if os.path.exists(path)]  # noqa: PTH110
    if not flag:
        return found
    # To kubectl the flag is one file, whose name may have colons, as an EKS ARN does.
    return parts if found and not os.path.exists(whole) else [whole]  # noqa: PTH110


def load(paths: list[Path], context_name: str | None = None) -> Endpoint:
    reader = Reader(_FORGIVEN)
    files = [reader.fields(_load(path), _FILE_KEYS.split()) for path in paths]
    where = ", ".join(map(str, paths))

    def entry(section: str, name: str) -> Fields:
        """Merge the files. Of entries with the same name, the first file's wins."""
        listed = [list(_named(reader, file.get(f"{section}s"), section)) for file in files]
        named = dict(reversed([entry for entries in listed for entry in entries]))
        if any([key for key, _ in entries].count(name) > 1 for entries in listed):
            raise UserError(f"{section} {name!r} stands twice in a file of {where}; remove one")
        if name not in named:
            what = (
                f"{section} {name!r} is not in {where}" if name else f"{where} selects no {section}"
            )
            hint = suggest(name, named) if named else f"the kubeconfig has no {section}s"
            hint += " (with --context)" if named and section == "context" else ""
            raise UserError("\n  ".join([f"{what}; {hint}", *reader.bad_keys, *reader.bad_values]))
        return reader.fields(named[name], _KEYS[section].split())

    current = (reader.text(file.get("current-context")) for file in files)
    context_name = context_name or next(filter(None, current), "")
    context = entry("context", context_name)
    cluster = entry("cluster", reader.text(context.get("cluster")))
    user_name = reader.text(context.get("user"))
    user = entry("user", user_name) if user_name else {}

    if NAME in dict(_named(reader, cluster.get("extensions"), "extension")):
        raise UserError(
            f"context {context_name!r} in {where} points at the proxy itself, which would be a "
            "loop; unset KUBECONFIG, or pass the cluster's own kubeconfig with --kubeconfig"
        )
    authority = _material(reader, cluster, "certificate-authority")
    insecure = _boolean(reader, cluster.get("insecure-skip-tls-verify"))
    if insecure and authority:
        reader.complain(cluster["insecure-skip-tls-verify"], "remove this, or the authority")
    scheme = "https" if authority or insecure or _material(reader, user, "client-key") else "http"
    url = reader.parsed(cluster.get("server"), lambda text: _url(text, scheme, ("http", "https")))
    proxy = reader.parsed(
        cluster.get("proxy-url"), lambda text: _url(text, "http", ("http", "https", "socks5"))
    )
    login = _login(reader, user_name, user, cluster)
    impersonation = tuple(_impersonation(reader, user))
    server_name = reader.text(cluster.get("tls-server-name")) or None
    namespace = reader.text(context.get("namespace"))

    if url is None or reader.bad_values:
        problems = reader.bad_values or [f"{where}: the cluster has no server; add its URL"]
        raise UserError("\n  ".join(["the kubeconfig has mistakes:", *reader.bad_keys, *problems]))
    for problem in dict.fromkeys(reader.bad_keys):  # kubectl passes these by, so they stop nothing
        log.warning("kubeconfig_key_ignored", message=problem)
    return Endpoint(
        url=str(url.with_user(None).with_query(None).with_fragment(None)).rstrip("/"),
        # Like client-go, send no credential in the clear.
        login=login if url.scheme == "https" else static_login(),
        authority=authority,
        insecure=insecure,
        server_name=server_name,
        proxy_url=proxy or proxy_from_environment(url),
        impersonation=impersonation,
        context=context_name,
        user=user_name,
        namespace=namespace,
    )


def servers(paths: list[Path]) -> dict[str, str]:
    """Give the server of each context, as it is written."""
    reader = Reader(_FORGIVEN)
    files = [reader.fields(_load(path), _FILE_KEYS.split()) for path in reversed(paths)]

    def each(section: str, key: str) -> dict[str, str]:
        entries = (e for file in files for e in _named(reader, file.get(f"{section}s"), section))
        keys = _KEYS[section].split()
        return {name: reader.text(reader.fields(node, keys).get(key)) for name, node in entries}

    clusters = each("cluster", "server")
    return {name: clusters.get(cluster, "") for name, cluster in each("context", "cluster").items()}


def _load(path: Path) -> Node | None:
    try:
        with path.open("rb") as file:
            return yamlfile.load(file.read(yamlfile.MAX_BYTES + 1), str(path))
    except OSError as error:
        raise UserError(
            f"cannot read the kubeconfig {path}: {error.strerror}; pass its path with --kubeconfig"
        ) from None


def _named(reader: Reader, node: Node | None, key: str) -> Iterator[tuple[str, Node | None]]:
    for item in reader.items(node):
        fields = reader.fields(item, ("name", key))
        yield reader.text(fields.get("name")), fields.get(key)


def _url(text: str, default_scheme: str, schemes: tuple[str, ...]) -> URL:
    try:
        url = URL(text if "://" in text else f"{default_scheme}://{text}")
        if url.scheme in schemes and url.host and url.port != 0 and " " not in text:
            return url
    except ValueError:
        pass
    # Without the value, which can hold a password.
    raise ValueError(f"not a URL; write it as {' or '.join(schemes)}://host:port")


def _boolean(reader: Reader, node: Node | None) -> bool:
    """Read a boolean as kubectl does, for which a quoted "true" or a 1 is an error."""
    text = reader.text(node)
    if node and (getattr(node, "style", None) or text.lower() not in (*_TRUE, *_FALSE)):
        reader.complain(node, "neither true nor false; write one of them, without quotes")
    return text.lower() in _TRUE


def _file(reader: Reader, node: Node | None) -> Path | None:
    """Resolve a path. A relative one starts at the file that holds it."""
    text = reader.text(node)
    return Path(node.start_mark.name).absolute().parent / text if node and text else None


def _material(reader: Reader, fields: Fields, key: str) -> Material | None:
    def decode(text: str) -> bytes:
        try:
            return base64.b64decode("".join(text.split()), validate=True)
        except (binascii.Error, ValueError):
            raise ValueError(f"{key}-data is not base64; get the kubeconfig again") from None

    return reader.parsed(fields.get(f"{key}-data"), decode) or _file(reader, fields.get(key))


def _login(reader: Reader, name: str, user: Fields, cluster: Fields) -> Login:
    certificate = _material(reader, user, "client-certificate")
    key = _material(reader, user, "client-key")
    if certificate and not key:
        reader.bad_values.append(f"user {name!r} has a client certificate; add its client-key")
    keypair = (certificate, key) if certificate and key else None

    token = bearer(reader.text(user.get("token")), f"user {name!r}")
    token_file = _file(reader, user.get("tokenFile"))
    authorization = token_file if token_file and (token_file.exists() or not token) else token
    username = "" if authorization else reader.text(user.get("username"))
    if username:
        pair = f"{username}:{reader.text(user.get('password'))}"  # Go allows colons in both
        authorization = f"Basic {base64.b64encode(pair.encode()).decode()}"

    # As in client-go, what the file itself holds comes before a plugin.
    if "exec" in user and not (authorization or keypair):
        return _exec_plugin(reader, user["exec"], cluster)
    provider = user.get("auth-provider")
    if provider and not authorization:
        if reader.text(reader.fields(provider, ("name", "config")).get("name")) == "oidc":
            return OidcProvider(Path(provider.start_mark.name).absolute(), name)
        remedy = "use gke-gcloud-auth-plugin or kubelogin"
        reader.complain(provider, f"kubectl 1.26 dropped this auth-provider; {remedy}")
    return static_login(authorization, keypair)


def _exec_plugin(reader: Reader, node: Node, cluster: Fields) -> ExecPlugin:
    fields = reader.fields(node, _KEYS["exec"].split())
    command, api_version = (reader.text(fields.get(key)) for key in ("command", "apiVersion"))
    if not (command and api_version):
        reader.complain(node, "exec needs both command and apiVersion")
    if os.sep in command:
        command = str(_file(reader, fields["command"]))
    if command:
        kuberc.check_plugin(command)
    wants_cluster = _boolean(reader, fields.get("provideClusterInfo"))
    return ExecPlugin(
        command=(command, *reader.texts(fields.get("args"))),
        api_version=api_version,
        env={name: reader.text(v) for name, v in _named(reader, fields.get("env"), "value")},
        interactive_mode=reader.text(fields.get("interactiveMode")).lower(),
        install_hint=reader.text(fields.get("installHint")),
        cluster=_cluster_info(reader, cluster) if wants_cluster else None,
    )


def _cluster_info(reader: Reader, cluster: Fields) -> dict[str, Any]:
    keys = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    info = {key: yamlfile.plain(cluster[key]) for key in keys if key in cluster}
    if authority := _material(reader, cluster, "certificate-authority"):
        pem = read(authority, "certificate authority")
        info["certificate-authority-data"] = base64.b64encode(pem).decode()
    extensions = dict(_named(reader, cluster.get("extensions"), "extension"))
    return info | {"config": yamlfile.plain(extensions.get(_EXEC_EXTENSION))}


def _impersonation(reader: Reader, user: Fields) -> Iterator[tuple[str, str]]:
    headers = [(f"Impersonate-{h}", user.get(key)) for h, key in _IMPERSONATION.items()]
    extra = user.get("as-user-extra")
    if isinstance(extra, MappingNode):
        headers += [
            (f"Impersonate-Extra-{quote(reader.text(key), safe='')}", values)
            for key, values in extra.value
        ]
    if not reader.text(user.get("as")) and any(reader.items(node) for _, node in headers):
        reader.bad_values.append("as-uid, as-groups and as-user-extra need `as`; add it")
    for header, node in headers:
        for item in reader.items(node):
            value = reader.text(item)
            if not value.isprintable():
                reader.complain(item, "has a line break or a control character; remove it")
            elif value:
                yield header, value
