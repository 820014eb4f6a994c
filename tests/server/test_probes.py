async def test_the_proxy_lives_without_the_apiserver_and_is_ready_with_it(rig):
    await rig.upstream.stop()
    await rig.start(ready=False)
    assert [(await rig.probe(path)).status for path in ("/livez", "/readyz")] == [200, 503]
    await rig.upstream.start()
    await rig.proxy.cluster.ready.wait()
    assert (await rig.probe("/readyz")).status == 200
    assert b"kube_discovery_proxy_build_info" in (await rig.probe("/metrics")).body
    assert rig.metric("hidden_resources", verdict="hidden") == 4


async def test_the_report_is_for_loopback_only(rig, monkeypatch):
    await rig.start()
    assert (await rig.probe("/report")).json()["target"] == "1.22"
    monkeypatch.setattr("aiohttp.web.BaseRequest.remote", "10.0.0.7")
    assert (await rig.probe("/report")).status == 403
    assert (await rig.probe("/metrics")).status == 200
