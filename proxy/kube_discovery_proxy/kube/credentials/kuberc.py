"""kubectl's preferences, of which one binds the proxy too: which credential plugins may run."""

import os
import shutil
from pathlib import Path

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.system import yamlfile
from kube_discovery_proxy.text import clip


def check_plugin(command: str) -> None:
    """Raise `UserError` unless kubectl would run this plugin."""
    named = os.environ.get("KUBERC")
    if named == "off" or os.environ.get("KUBECTL_KUBERC") == "false":
        return
    path = Path(named or os.path.expanduser("~/.kube/kuberc"))  # noqa: PTH111
    try:
        preferences = yamlfile.load(path.read_bytes(), str(path))
    except OSError as error:
        if not named and isinstance(error, FileNotFoundError | NotADirectoryError):
            return
        raise UserError(
            f"cannot read {path}, which says which credential plugins may run: {error.strerror}; "
            "repair it, or set KUBERC=off"
        ) from None
    reader = yamlfile.Reader()
    policy = reader.text(yamlfile.child(preferences, "credentialPluginPolicy"))
    entries = reader.items(yamlfile.child(preferences, "credentialPluginAllowlist"))
    allowed = {
        _resolved(reader.text(yamlfile.child(entry, "command") or yamlfile.child(entry, "name")))
        for entry in entries
    }
    if policy == "Allowlist" and _resolved(command) in allowed:
        return
    if policy not in ("", "AllowAll") or entries:
        raise UserError(
            f"{path} does not allow the credential plugin {clip(command)}; if you trust it, set "
            "credentialPluginPolicy to Allowlist there, and add it to credentialPluginAllowlist"
        )


def _resolved(command: str) -> str:
    return os.path.normpath(shutil.which(command) or command)
