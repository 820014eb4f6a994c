from dataclasses import replace
from datetime import timedelta

import pytest

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.output import report_table
from kube_discovery_proxy.output.screen import Screen
from kube_discovery_proxy.traffic.flagging import Flag, Status
from kube_discovery_proxy.traffic.ledger import MAX_APIS, Caller, Ledger
from kube_discovery_proxy.traffic.request import RequestInfo

INGRESSES = Api("extensions", "v1beta1", "ingresses")
ENDPOINTS = Api("", "v1", "endpoints")
ARGO_CD = "argocd-application-controller/v0.0.0"
REMOVED = Flag(Status.REMOVED, "")
DENIED = Flag(Status.REMOVED, "", denied=True)
ME = Caller("me", "kubectl")


def summed(ledger, target=22):
    return ledger.report(Release(1, 21), Release(1, target), 9000)


def test_totals_stay_exact_when_callers_objects_and_apis_are_dropped():
    ledger = Ledger(0)
    for n in range(1000):
        info = RequestInfo("get", name=f"object-{n}")
        caller = Caller("", f"agent-{n}")
        ledger.record(Api(f"group-{n}", "v1", "things"), info, REMOVED, caller, n)
    for n in range(1000):
        info = RequestInfo("get", name=f"object-{n}")
        caller = Caller("", f"agent-{n}")
        ledger.record(INGRESSES, info, DENIED if n % 4 else REMOVED, caller, n)
    rows = {row.api: row for row in summed(ledger).apis}
    assert len(rows) == MAX_APIS + 2
    assert sum(row.forwarded + row.denied for row in rows.values()) == 2000
    row = rows[INGRESSES]
    assert (row.forwarded, row.denied) == (250, 750)
    assert (len(row.callers), row.unlisted_caller_requests) == (32, 968)
    assert (len(row.objects), row.unlisted_object_requests) == (64, 936)


def test_a_denied_call_blocks_but_does_not_restart_the_clouds_clocks():
    ledger = Ledger(0)
    ledger.record(INGRESSES, RequestInfo("list"), DENIED, ME, 100)
    result = summed(ledger)
    assert result.blockers == [str(INGRESSES)]
    assert result.clean_at["AKS"] == result.watching_since + timedelta(hours=12)
    ledger.record(INGRESSES, RequestInfo("list"), REMOVED, ME, 200)
    assert summed(ledger).clean_at["GKE"] == result.watching_since + timedelta(days=30, seconds=200)


def test_a_sweep_is_told_from_a_manifest():
    ledger = Ledger(0)
    for info in (RequestInfo("watch"), RequestInfo("create", namespace="shop")):
        ledger.record(INGRESSES, info, REMOVED, ME, 1)
    (row,) = summed(ledger).apis
    assert (row.sweeps, [(o.namespace, o.name) for o in row.objects]) == (1, [("shop", "")])


def test_a_deprecated_api_blocks_once_the_target_reaches_its_removal():
    ledger = Ledger(0)
    deprecated = Flag(Status.DEPRECATED, "", removed_in=Release(1, 25))
    ledger.record(INGRESSES, RequestInfo("get"), deprecated, ME, 1)
    assert [len(summed(ledger, target).blockers) for target in (24, 25)] == [0, 1]


def test_after_an_upgrade_only_a_call_since_then_blocks():
    ledger = Ledger(0)
    flag = Flag(Status.REMOVED, "", removed_in=Release(1, 22))
    for gone, blockers in [(False, []), (True, [str(INGRESSES)])]:
        ledger.record(INGRESSES, RequestInfo("get"), replace(flag, gone=gone), ME, 1)
        assert ledger.report(Release(1, 22), Release(1, 23), 2).blockers == blockers


@pytest.mark.parametrize(
    ("api", "removed_in", "verb", "agent", "is_told"),
    [
        (ENDPOINTS, None, "watch", ARGO_CD, False),
        (ENDPOINTS, None, "patch", ARGO_CD, True),
        (ENDPOINTS, None, "list", "kubectl", True),
        (INGRESSES, Release(1, 25), "watch", ARGO_CD, True),
        (Api("vendor.test", "v1beta1", "things"), None, "watch", ARGO_CD, True),
    ],
)
def test_a_deprecation_that_nobody_can_act_on_is_not_told(
    capsys, api, removed_in, verb, agent, is_told
):
    ledger = Ledger(0)
    flag = Flag(Status.DEPRECATED, "", removed_in=removed_in)
    ledger.record(api, RequestInfo(verb), flag, Caller("", agent), 1)
    report = summed(ledger)
    report_table.show(Screen(), report)
    assert (str(api) in capsys.readouterr().out, report.deprecated) == (is_told, is_told)
    assert [row.api for row in report.apis] == [api]
