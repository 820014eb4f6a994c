"""Whole tables, at 80 columns."""

from dataclasses import replace

from kube_discovery_proxy.output import report_table
from kube_discovery_proxy.output.screen import Screen
from kube_discovery_proxy.traffic import flagging
from kube_discovery_proxy.traffic.ledger import Caller, Ledger
from kube_discovery_proxy.traffic.request import classify
from tests.support import planning
from tests.support.manifests import application
from tests.support.served import view

CALLER = Caller(
    "system:serviceaccount:argocd:argocd-application-controller",
    "argocd-application-controller/v3.6.0 (linux/amd64)",
)


def reported(path, policy=""):
    info = classify("GET", path)
    ledger = Ledger(0)
    judged = view(policy)
    for denied in (False, False, True):
        ledger.requests += 1
        ledger.record(
            info.api, info, replace(flagging.flag(judged, info.api), denied=denied), CALLER, 0
        )
    return ledger.report(judged.server, judged.target, 300)


def test_a_plan(capsys):
    items = (
        application("shop", "extensions/v1beta1/Ingress/web", source="Helm"),
        application("new", error="ComparisonError"),
    )
    planning.show(planning.answered(view("keepInUse: true"), *items))
    assert capsys.readouterr().out == (
        """\
Blocked: 1 thing to fix for the upgrade to 1.22.
  Read: 1 application.
  The cluster is https://cluster.example, at 1.21.

Step 2: Move what writes the old version
  Rewrite extensions/v1beta1/Ingress as networking.k8s.io/v1/Ingress
    extensions/v1beta1 Ingress is removed in v1.22.
    - Application /shop: default/web
  Run `fix` as below in a clone of each repository, push the change, and let it
  sync.
    kube-discovery-proxy fix -t 1.22 --allow-group-change --write .

Discovery does not change.

Not read
  - Application /new: its status does not tell what it uses (ComparisonError).
    Repair the application or delete it.

Notes
  - Hooks that are neither live nor in the last sync were not seen, since an
    application's status does not list them.
  - Every version stays, because the status of Application /new
    (ComparisonError) does not tell what it uses. Repair the application or
    delete it. This ends once it is compared without error.
  - extensions/v1beta1/Ingress is listed and watched, because Application /shop
    uses it. Sync it as networking.k8s.io/v1/Ingress, and then restart the
    controller's pod.
"""
    )


def test_hundreds_of_changes_leave_the_verdict_in_sight(capsys):
    served = {f"group{n}.io": {"v1": ["widgets"], "v1beta1": ["widgets"]} for n in range(300)}
    planning.show(planning.answered(view("{keepInUse: true}", served)))
    changes = "".join(
        f"  group{n}.io/v1beta1: hidden, v1 is preferred\n      Widget\n" for n in range(30)
    )
    assert capsys.readouterr().out.replace(changes, "CHANGES\n") == (
        """\
No API blocks the upgrade to 1.22; nodes, fields and features were not judged.
  Read: 0 applications.
  The cluster is https://cluster.example, at 1.21.

What changes in discovery
CHANGES
  And 270 more; -o json lists all.
"""
    )


def test_a_report_does_not_break_a_controllers_names_across_lines(capsys):
    report_table.show(Screen(), reported("/apis/extensions/v1beta1/ingresses").concluded())
    assert capsys.readouterr().out == (
        """\
Blocked: 1.22 removes extensions/v1beta1/ingresses.
  This spans 5 minutes, from 1970-01-01 00:00 UTC.
  With no further such call, GKE can resume automatic upgrades on 1970-01-31
  00:00 UTC.
  This covers only callers that go through the proxy.

Replace extensions/v1beta1/ingresses with networking.k8s.io/v1/Ingress
  Removed in 1.22. 2 forwarded, 1 denied.
  First seen 1970-01-01 00:00 UTC, last 1970-01-01 00:00 UTC.
  - argocd-application-controller/v3.6.0 as
    system:serviceaccount:argocd:argocd-application-controller
      3 list (1 denied)
  Lists and watches that name no object, as a sweep makes: 3
"""
    )


def test_a_vendors_removal_is_not_the_targets_and_has_no_clouds_dates(capsys):
    report_table.show(
        Screen(), reported("/apis/ex.io/v1beta1/widgets/w", "removals: [ex.io/v1beta1]").concluded()
    )
    assert capsys.readouterr().out == (
        """\
Blocked: a vendor removes ex.io/v1beta1/widgets.
  This spans 5 minutes, from 1970-01-01 00:00 UTC.
  This covers only callers that go through the proxy.

Replace ex.io/v1beta1/widgets with ex.io/v1/Widget
  Removed by its vendor. 2 forwarded, 1 denied.
  First seen 1970-01-01 00:00 UTC, last 1970-01-01 00:00 UTC.
  - argocd-application-controller/v3.6.0 as
    system:serviceaccount:argocd:argocd-application-controller
      3 get (1 denied)
  Objects: w
"""
    )
