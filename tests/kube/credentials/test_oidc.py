import base64
import time
from urllib.parse import parse_qsl

import pytest
import yaml

from kube_discovery_proxy.sandbox.pki import ClusterAuthority
from tests.support import served

PODS = "/api/v1/pods"


def id_token(life):
    claims = served.encode({"exp": int(time.time()) + life})
    return f"e30.{base64.urlsafe_b64encode(claims).decode()}.c2ln"


async def start(rig, **settings):
    issuer = {"token_endpoint": f"{rig.upstream.url}/token"}
    rig.upstream.answers("/.well-known/openid-configuration", 200, issuer)
    config = {"idp-issuer-url": rig.upstream.url, "idp-certificate-authority": "ca.crt"}
    config |= {"client-id": "me", "id-token": id_token(-5), "refresh-token": "old-s3cret"}
    await rig.start(
        user={"auth-provider": {"name": "oidc", "config": config | settings}}, ready=False
    )


async def test_an_expired_token_is_refreshed_and_saved_for_kubectl(rig):
    fresh = id_token(600)
    rig.upstream.answers("/token", 200, {"id_token": fresh, "refresh_token": "next"})
    await start(rig)
    await rig.get(PODS)
    assert rig.upstream.seen(PODS)[0].headers["Authorization"] == f"Bearer {fresh}"
    assert len(rig.upstream.seen("/token")) == 1
    saved = yaml.safe_load(rig.kubeconfig.read_text())["users"][0]["user"]["auth-provider"][
        "config"
    ]
    assert (saved["id-token"], saved["refresh-token"]) == (fresh, "next")


async def test_a_refused_refresh_says_to_log_in_again(rig):
    rig.upstream.answers("/token", 400)
    await start(rig)
    assert "log in to your identity provider again" in (await rig.get(PODS)).json()["message"]
    assert "s3cret" not in str(rig.logged)


@pytest.mark.parametrize("wants", ["header", "form"])
async def test_the_client_secret_is_sent_as_the_provider_wants_it(rig, wants):
    grant = {"grant_type": "refresh_token", "refresh_token": "old-s3cret"}
    expected = {
        "header": (f"Basic {base64.b64encode(b'me:a%2Bb%2Fc%3D').decode()}", grant),
        "form": (None, grant | {"client_id": "me", "client_secret": "a+b/c="}),
    }

    async def token(exchange):
        sent = (
            exchange.headers.get("Authorization"),
            dict(parse_qsl((await exchange.body()).decode())),
        )
        exchange.answer(200 if sent == expected[wants] else 401, {"id_token": id_token(600)})

    rig.upstream.routes["/token"] = token
    await start(rig, **{"client-secret": "a+b/c="})
    assert (await rig.get(PODS)).status == 200


async def test_an_untrusted_provider_gets_no_refresh_token(rig):
    (rig.directory / "other.crt").write_bytes(ClusterAuthority().pem)
    await start(rig, **{"idp-certificate-authority": "other.crt"})
    assert "ClientConnectorCertificateError" in (await rig.get(PODS)).json()["message"]
    assert rig.upstream.requests == []
