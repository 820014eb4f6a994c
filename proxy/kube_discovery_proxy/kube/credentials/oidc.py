"""kubectl's built-in `oidc` auth provider, which keeps its tokens in the kubeconfig."""

import base64
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import aiohttp

from kube_discovery_proxy.errors import UpstreamError, UserError
from kube_discovery_proxy.kube import jwt
from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.kube.credentials.endpoint import Credential, bearer, read
from kube_discovery_proxy.kube.credentials.execplugin import RENEW_EARLY_SECONDS, renewal
from kube_discovery_proxy.system import yamlfile, yamltext
from kube_discovery_proxy.system.files import write_atomically

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class OidcProvider:
    kubeconfig: Path
    user: str

    async def __call__(self) -> Credential:
        try:
            # Read anew each time: kubectl refreshes the same tokens.
            _, settings = self._read()
            token = settings.get("id-token", "")
            if jwt.claims(token).exp < time.time() + RENEW_EARLY_SECONDS:
                issued = await self._refresh(settings)
                token = issued["id_token"]
                self._save(token, issued.get("refresh_token") or settings["refresh-token"])
        except (aiohttp.ClientError, OSError, LookupError, TypeError, ValueError, UserError) as e:
            raise UpstreamError(
                "credentials",
                f"cannot refresh the OIDC token of user {self.user} in {self.kubeconfig} "
                f"({type(e).__name__}); log in to your identity provider again",
            ) from None
        return Credential(bearer(token, self.kubeconfig), b"", renewal(jwt.claims(token).exp))

    def _read(self) -> tuple[Any, dict[str, str]]:
        document = yamlfile.plain(yamlfile.load(self.kubeconfig.read_bytes(), str(self.kubeconfig)))
        users = {entry["name"]: entry["user"] for entry in document["users"]}
        return document, users[self.user]["auth-provider"]["config"]

    def _save(self, id_token: str, refresh_token: str) -> None:
        """Store the new tokens for kubectl too, since a refresh token is often good for one use."""
        document, settings = self._read()
        settings.update({"id-token": id_token, "refresh-token": refresh_token})
        content = yamltext.dump(document).encode()
        write_atomically(self.kubeconfig, content, self.kubeconfig.stat().st_mode & 0o777)

    async def _refresh(self, settings: dict[str, str]) -> Any:
        authority = base64.b64decode(settings.get("idp-certificate-authority-data", ""))
        if path := settings.get("idp-certificate-authority"):
            authority = authority or read(self.kubeconfig.parent / path, "certificate authority")
        form = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
        client = settings["client-id"]
        secret = settings.get("client-secret", "")
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls.client_context(authority or None)),
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
            raise_for_status=True,
            trust_env=True,
        ) as session:
            issuer = settings["idp-issuer-url"].rstrip("/")
            async with session.get(f"{issuer}/.well-known/openid-configuration") as response:
                url = (await response.json(content_type=None))["token_endpoint"]
            # RFC 6749, 2.3.1 allows the client's name and secret in a header, form-encoded, or in
            # the form. Like Go's oauth2, try both. A public client only names itself.
            if secret:
                basic = aiohttp.encode_basic_auth(quote_plus(client), quote_plus(secret))
                with suppress(aiohttp.ClientResponseError):
                    async with session.post(url, data=form, headers={"Authorization": basic}) as r:
                        return await r.json(content_type=None)
            form |= {"client_id": client} | ({"client_secret": secret} if secret else {})
            async with session.post(url, data=form) as response:
                return await response.json(content_type=None)
