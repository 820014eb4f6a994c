"""Converting a vendor's objects, by its CRDs or by the table."""

import json
import sys
from dataclasses import replace

import pytest
import yaml

from kube_discovery_proxy.apis import vendors
from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.lifecycle import NEWEST, parse_kind
from kube_discovery_proxy.apis.removals import Removal
from kube_discovery_proxy.apis.rules import Rule
from kube_discovery_proxy.apis.upgrade import Upgrade
from kube_discovery_proxy.convert import converting
from kube_discovery_proxy.convert.converting import Goal
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.manifests.draft import applied
from kube_discovery_proxy.manifests.objects import Text
from tests.support.clients import ROOT, run
from tests.support.manifests import crd, custom
from tests.support.vendor import TEXT, release, version

OLD = "ex.io/v1beta1/Widget"
BETA = version("v1beta1", old=TEXT)
STABLE = version("v1")


def definition(*versions, webhook=False, installed=False):
    document = crd("ex.io", "Widget", *versions)
    document["spec"] |= {"conversion": {"strategy": "Webhook"}} if webhook else {}
    return replace(Definition.of(document, "crd.yaml"), is_installed=installed)


def converted(api, spec, *definitions, removals=()):
    """The object after its conversion, or the reason for which it is refused."""
    item = custom(api, "a", spec=spec)
    old = parse_kind(api)
    goal = Goal(lambda kind: kind == old, NEWEST, known=KnownCrds(Upgrade(definitions), removals))
    (change,) = converting.of_text(Text(json.dumps(item)), goal)
    return applied(item, list(change.edits)) if change.new else change.reason


@pytest.mark.parametrize(
    ("spec", "definitions", "result"),
    [
        ({"size": 1}, [definition(BETA, STABLE), definition(STABLE)], {"size": 1}),
        ({"size": 1}, [definition(STABLE, BETA | {"served": False})], {"size": 1}),
        # A flaw that it has in both versions, as a patch's base does.
        (
            {},
            [
                definition(version("v1beta1", ["size"]), version("v1", ["size"])),
                definition(version("v1", ["size"])),
            ],
            {},
        ),
        (
            {},
            [
                definition(
                    version("v1", a=TEXT | {"default": "new"}),
                    version(
                        "v1beta1",
                        served=False,
                        a=TEXT | {"default": "old"},
                        gone=TEXT | {"default": "x"},
                    ),
                )
            ],
            {"a": "old"},
        ),
        (
            {},
            [
                definition(BETA, version("v1beta2")),
                definition(STABLE, version("v1beta2")),
                definition(STABLE),
            ],
            {},
        ),
    ],
)
def test_what_is_converted(spec, definitions, result):
    assert converted(OLD, spec, *definitions) == custom("ex.io/v1/Widget", "a", spec=result)


@pytest.mark.parametrize(
    ("spec", "definitions", "reason"),
    [
        (
            {"old": "x"},
            [definition(BETA, STABLE), definition(STABLE)],
            "spec.old is not in the schema",
        ),
        (
            {},
            [definition(BETA, STABLE), definition(version("v1", ["size"]))],
            "spec.size is required",
        ),
        (
            {},
            [definition(BETA, STABLE, webhook=True, installed=True), definition(STABLE)],
            "webhook",
        ),
        ({}, [definition(STABLE)], "no known CRD has both"),
        ({}, [definition(BETA), definition(STABLE)], "no known CRD has both"),
        (
            {},
            [definition(BETA, installed=True), definition(BETA, STABLE), definition(STABLE)],
            "crd.yaml does not serve v1",
        ),
        (
            {},
            [
                definition(
                    version("v1", a=TEXT | {"enum": ["b"]}),
                    version("v1beta1", served=False, a=TEXT | {"default": "a"}),
                )
            ],
            "spec.a must be b",
        ),
    ],
)
def test_what_is_refused(spec, definitions, reason):
    assert reason in converted(OLD, spec, *definitions)


def test_with_only_the_new_crd_it_converts_when_it_is_told_to():
    told = [Removal(Rule.parse("ex.io/v1beta1"), "ex.io/v1")]
    assert converted(OLD, {}, definition(STABLE), removals=told)["apiVersion"] == "ex.io/v1"
    assert "spec.old" in converted(OLD, {"old": "x"}, definition(STABLE), removals=told)


# Each group and version that the table converts, with its kinds by what they become. These are
# written out here, so that a wrong row of the table fails.
CONVERTED = yaml.safe_load("""
external-secrets.io/v1beta1:
  {v1: ClusterExternalSecret ClusterSecretStore ExternalSecret SecretStore}
snapshot.storage.k8s.io/v1beta1: {v1: VolumeSnapshot VolumeSnapshotClass VolumeSnapshotContent}
source.toolkit.fluxcd.io/v1beta1: {v1: Bucket GitRepository HelmChart HelmRepository}
source.toolkit.fluxcd.io/v1beta2: {v1: Bucket GitRepository HelmChart HelmRepository OCIRepository}
kustomize.toolkit.fluxcd.io/v1beta1: {v1: Kustomization}
kustomize.toolkit.fluxcd.io/v1beta2: {v1: Kustomization}
helm.toolkit.fluxcd.io/v2beta1: {v2: HelmRelease}
helm.toolkit.fluxcd.io/v2beta2: {v2: HelmRelease}
image.toolkit.fluxcd.io/v1beta1: {v1beta2: ImagePolicy ImageRepository ImageUpdateAutomation}
image.toolkit.fluxcd.io/v1beta2: {v1: ImagePolicy ImageRepository ImageUpdateAutomation}
notification.toolkit.fluxcd.io/v1beta1: {v1beta3: Alert Provider, v1: Receiver}
notification.toolkit.fluxcd.io/v1beta2: {v1beta3: Alert Provider, v1: Receiver}
gateway.networking.k8s.io/v1alpha2:
  {v1beta1: Gateway GatewayClass HTTPRoute ReferenceGrant, v1: GRPCRoute TCPRoute TLSRoute UDPRoute}
gateway.networking.k8s.io/v1alpha3: {v1: BackendTLSPolicy TLSRoute}
kyverno.io/v1alpha1: {v1alpha2: ClusterReportChangeRequest ReportChangeRequest}
kyverno.io/v1beta1: {v2: UpdateRequest}
kyverno.io/v2alpha1: {v2beta1: CleanupPolicy ClusterCleanupPolicy PolicyException}
wgpolicyk8s.io/v1alpha1: {v1alpha2: ClusterPolicyReport PolicyReport}
core.strimzi.io/v1beta2: {v1: StrimziPodSet}
kafka.strimzi.io/v1alpha1: {v1: KafkaTopic KafkaUser}
kafka.strimzi.io/v1beta1: {v1: KafkaTopic KafkaUser}
kafka.strimzi.io/v1beta2:
  v1: Kafka KafkaBridge KafkaConnect KafkaConnector KafkaMirrorMaker2 KafkaNodePool KafkaRebalance
    KafkaTopic KafkaUser
""")


def test_the_table_converts_just_these_kinds_to_just_these_versions():
    wanted = {
        f"{old}/{kind}": f"{old.partition('/')[0]}/{new}/{kind}"
        for old, moves in CONVERTED.items()
        for new, kinds in moves.items()
        for kind in kinds.split()
    }
    assert {row.api for row in vendors.TABLE if row.differences} == wanted.keys()
    for old, new in wanted.items():
        goal = Goal(lambda kind, old=old: str(kind) == old, NEWEST)
        assert str(goal.replacement(parse_kind(old))) == new


@pytest.mark.parametrize(
    ("api", "spec", "reason"),
    [
        (
            "helm.toolkit.fluxcd.io/v2beta1/HelmRelease",
            {"chart": {"spec": {"valuesFile": "a"}}},
            "valuesFile",
        ),
        (
            "source.toolkit.fluxcd.io/v1beta2/GitRepository",
            {"gitImplementation": "libgit2"},
            "gitImplementation",
        ),
        ("gateway.networking.k8s.io/v1alpha2/TLSRoute", {}, "spec.hostnames is required"),
        ("kafka.strimzi.io/v1beta2/KafkaConnect", {"bootstrapServers": "a"}, "is required"),
        (
            "external-secrets.io/v1beta1/ExternalSecret",
            {"target": {"template": {"engineVersion": "v1"}}},
            "must be v2",
        ),
        ("external-secrets.io/v1alpha1/ExternalSecret", {}, "webhook"),
        ("cert-manager.io/v1alpha2/Certificate", {}, "webhook"),
        ("karpenter.sh/v1beta1/NodePool", {}, "webhook"),
        (
            "traefik.containo.us/v1alpha1/Middleware",
            {},
            "traefik.io/v1alpha1/Middleware replaces it",
        ),
    ],
)
def test_what_the_table_refuses(api, spec, reason):
    assert reason in converted(api, spec)


def test_the_script_makes_rows_from_folders_of_crds(tmp_path):
    table = tmp_path / "table.tsv"
    table.write_text("head")
    history = {"0.9": [BETA], "0.10": [BETA, STABLE], "1.0": [STABLE], "1.1": [STABLE]}
    folders = [release(tmp_path / name, ("ex.io", "Widget", *v)) for name, v in history.items()]
    run(
        sys.executable,
        ROOT / "tools/vendor_table.py",
        "Ex",
        "https://ex",
        *folders,
        "--table",
        table,
    )
    (row,) = vendors.read_table(table.read_text())
    assert row[:8] == ("Ex", OLD, "widgets", "1.0", "ex.io/v1", "0.10", "1.1", "https://ex")
    assert json.loads(row.differences) == {"spec.old": [{}, None]}
