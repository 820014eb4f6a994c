"""What a large cluster and a real controller do to 80 columns."""

from dataclasses import replace

from kube_discovery_proxy.commands import plan_table, report_table
from kube_discovery_proxy.core import flagging, plan
from kube_discovery_proxy.core.plan.usage import Usage
from kube_discovery_proxy.core.report import Caller, Ledger
from kube_discovery_proxy.core.request import classify
from tests.support.served import judge


def test_hundreds_of_changes_leave_the_verdict_in_sight(capsys):
    served = {f"group{n}.io": {"v1": ["widgets"], "v1beta1": ["widgets"]} for n in range(300)}
    plan_table.show(plan.make(judge("", served), Usage(""), ""))
    output = capsys.readouterr().out
    assert "And 270 more; -o json lists all." in output
    assert len(output.splitlines()) < 80


def test_a_controllers_names_are_not_broken_across_lines(capsys):
    user = "system:serviceaccount:argocd:argocd-application-controller"
    caller = Caller(user, "argocd-application-controller/v3.6.0 (linux/amd64)")
    info, ledger = classify("GET", "/apis/extensions/v1beta1/ingresses"), Ledger(0)
    flag = flagging.flag(judge(), info.api)
    for denied in (False, False, True):
        ledger.record(info.api, info, replace(flag, denied=denied), caller, 0)
    report_table.show(ledger.report(judge().server, judge().target, 0), stderr=False)
    output = capsys.readouterr().out
    for whole in (user, "argocd-application-controller/v3.6.0", "3 list (1 denied)"):
        assert whole in output
    assert max(map(len, output.splitlines())) <= 80
