import base64

import pytest

from kube_discovery_proxy.serve.listen.access import Auth
from tests.support import served

pytestmark = pytest.mark.protocols

INGRESSES = "/apis/extensions/v1beta1/ingresses"


def token_of(subject):
    return f"e30.{base64.urlsafe_b64encode(served.encode({'sub': subject})).decode()}.c2ln"


@pytest.mark.parametrize("path", ["/apis", "/api/v1", "/version", INGRESSES])
@pytest.mark.parametrize("token", ["", "wrong", "é"])
async def test_without_the_token_nothing_is_forwarded(rig, path, token):
    await rig.start()
    reply = await rig.get(path, {"User-Agent": "stranger"}, token=token)
    assert (reply.status, reply.json()["reason"]) == (401, "Unauthorized")
    assert "stranger" not in [request.headers["User-Agent"] for request in rig.upstream.requests]
    assert not rig.events()


async def test_a_caller_cannot_widen_the_kubeconfigs_impersonation(rig):
    await rig.start(user={"token": "t", "as": "limited"})
    assert (await rig.get(INGRESSES, {"Impersonate-Group": "system:masters"})).status == 403
    assert not rig.upstream.seen(INGRESSES)


@pytest.mark.parametrize("token", ["", "callers-own"])
async def test_passthrough_lends_no_credential(rig, token):
    certificate, key = (base64.b64encode(p).decode() for p in rig.upstream.authority.issue("CN=a"))
    user = {"token": "t", "client-certificate-data": certificate, "client-key-data": key, "as": "x"}
    await rig.start(user=user, auth=Auth.PASSTHROUGH)
    assert rig.upstream.requests[0].peer == "CN=a"  # the proxy's own reads
    caller = {"User-Agent": "caller"}
    for path in ("/apis", "/apis/extensions/v1beta1", INGRESSES):
        await rig.get(path, caller, token=token)
    await rig.get(INGRESSES, caller | {"Connection": "Upgrade", "Upgrade": "x"}, token=token)

    requests = [r for r in rig.upstream.requests if r.headers["User-Agent"] == "caller"]
    assert len(requests) > 4
    for request in requests:
        assert request.headers.get("Authorization", "") == (token and f"Bearer {token}")
        assert "Impersonate-User" not in request.headers
        assert not request.peer


async def test_passthrough_names_a_user_only_once_the_apiserver_has_accepted_it(rig):
    await rig.start(auth=Auth.PASSTHROUGH)
    for code, token, headers in [
        (401, token_of("forged"), {}),
        (200, token_of("argocd"), {}),
        (200, token_of("argocd"), {"Impersonate-User": "team"}),
        (403, token_of("argocd"), {"Impersonate-User": "root"}),
        (200, "opaque", {}),
    ]:
        rig.upstream.answers(INGRESSES, code)
        await rig.get(INGRESSES, headers, token=token)
    assert [event["user"] for event in rig.events()] == ["", "argocd", "team", "argocd", ""]


async def test_cached_discovery_never_skips_the_apiservers_authentication(rig):
    await rig.start("exclude: [ex.io]", auth=Auth.PASSTHROUGH)
    accept = {"Accept": served.AGGREGATED}
    assert (await rig.get("/apis", accept, token="good")).status == 200
    for path in ("/apis", "/apis/ex.io"):
        rig.upstream.answers(path, 401)
    for path in ("/apis", "/apis/ex.io", "/apis/ex.io/v1"):
        assert (await rig.get(path, accept, token="bad")).status == 401
