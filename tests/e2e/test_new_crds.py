"""What `plan` says of the install of new CRDs, and where its commands then lead."""

import json
import time

import pytest

from tests.support.clients import chart, cli, helm, helm_binary, run, shell, with_helm
from tests.support.manifests import apply, config_map, crd, custom
from tests.support.planning import found_by
from tests.support.vendor import NUMBER, TEXT, Vendor, details, release, steps, version
from tests.support.webhook import Webhook, renaming

HELMS = ["3.19.0", "4.2.0"]


@pytest.fixture
def vendor(cluster, tmp_path):
    return Vendor(cluster, tmp_path)


def asked(vendor, document):
    return f"--crds={release(vendor.folder / 'next', document)}"


@pytest.mark.parametrize(
    ("spec", "field", "said"),
    [
        ({"scope": "Cluster"}, TEXT, "field is immutable"),
        ({}, {"type": "object", "default": "admin"}, "must be of type object"),
        (
            {},
            TEXT | {"x-kubernetes-validations": [{"rule": "later(self)"}]},
            "undeclared reference",
        ),
    ],
)
def test_a_crd_that_is_refused_blocks_in_the_apiservers_words(vendor, spec, field, said):
    vendor.installs(version("v1"))
    document = crd(vendor.group, "Widget", version("v1", a=field))
    document["spec"] |= spec
    before = vendor.cluster.request("GET", vendor.path)
    (found,) = vendor.plan(asked(vendor, document), code=3)["findings"]
    assert (found["source"], found["step"]) == ("new_crds", 5)
    assert said in found["message"]
    assert vendor.cluster.request("GET", vendor.path) == before


def test_a_policy_that_refuses_the_crd_shows_before_the_migration_is_done(vendor, cluster):
    vendor.installs(version("v1beta1"), version("v1"))
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"]}
    rule["resources"] = ["customresourcedefinitions"]
    expression = f"object.spec.group != '{vendor.group}' || !has(object.metadata.labels)"
    spec = {"matchConstraints": {"resourceRules": [rule]}}
    spec["validations"] = [{"expression": expression, "message": "no other channel"}]
    kind = "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"
    apply(cluster, custom(kind, "channel", spec=spec))
    binding = {"policyName": "channel", "validationActions": ["Deny"]}
    apply(cluster, custom(f"{kind}Binding", "channel", spec=binding))
    time.sleep(2)
    document = crd(vendor.group, "Widget", version("v1"))
    assert not found_by(vendor.plan(asked(vendor, document), code=3), "new_crds")
    document["metadata"]["labels"] = {"channel": "trial"}
    (found,) = found_by(vendor.plan(asked(vendor, document), code=3), "new_crds")
    assert "no other channel" in found["message"]


def test_who_may_only_read_gets_the_offline_checks_and_a_note(vendor, cluster):
    vendor.installs(version("v1"))
    cluster.kubectl("create", "clusterrole", "reader", "--verb=get,list", "--resource=*.*")
    cluster.kubectl("create", "serviceaccount", "reader")
    account = "--serviceaccount=default:reader"
    cluster.kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", account)
    token = cluster.kubectl("create", "token", "reader").stdout.strip()
    config = vendor.folder / "reader"
    config.write_text(cluster.kubeconfig().read_text().replace(cluster.tokens["admin"], token))
    (vendor.folder / "ca.crt").write_bytes(cluster.authority.pem)
    vendor.flag = f"--kubeconfig={config}"
    document = crd(vendor.group, "Widget", version("v1", a=TEXT))
    notes = vendor.plan(asked(vendor, document))["notes"]
    assert any(note.startswith(f"No dry run was allowed for {vendor.name}") for note in notes)
    document["spec"]["scope"] = "Cluster"
    (found,) = vendor.plan(asked(vendor, document), code=3)["findings"]
    assert found["message"].endswith("spec.scope cannot change")


def test_the_webhook_is_taken_out_only_once_no_object_needs_it(vendor, cluster):
    versions = version("v1"), version("v1beta1", replicas=NUMBER)
    with Webhook(cluster, vendor.group, renaming("replicas", "size")) as webhook:
        webhook.install(crd(vendor.group, "Widget", *versions))
        vendor.apply("a", "v1beta1", replicas=3)
        flag = vendor.next(*versions)
        needs = (
            "pruned",
            True,
            "default/a",
            "spec.replicas needs the conversion webhook, which goes",
        )
        assert needs in details(vendor.plan(flag, code=3))
        assert steps(cli("plan", vendor.flag, flag, code=3).stdout)[5] == []
        vendor.apply("a", "v1", size=4)
        (command,) = steps(cli("plan", vendor.flag, flag).stdout)[5]
        shell(command)
    apply(cluster, crd(vendor.group, "Widget", *versions), "--server-side", "--force-conflicts")
    assert json.loads(vendor.apply("a", "v1", size=4).stdout)["spec"] == {"size": 4}


@pytest.mark.extended
def test_the_way_back_to_the_release_before_has_the_same_steps(vendor, cluster):
    vendor.installs(version("v1"), version("v1beta1"))
    vendor.apply("a", "v1", size=1)
    flag = vendor.next(version("v1beta1"))
    vendor.apply("a", "v1beta1", size=1)
    for command in steps(cli("plan", vendor.flag, flag, code=3).stdout)[4]:
        shell(command)
    assert vendor.plan(flag)["findings"] == []
    apply(cluster, crd(vendor.group, "Widget", version("v1beta1")))
    assert json.loads(vendor.apply("a", "v1beta1", size=2).stdout)["spec"] == {"size": 2}


class Charts:
    def __init__(self, vendor, helm_version):
        self.vendor = vendor
        self.version = helm_version
        self.name = vendor.group.partition(".")[0]
        path = f"{helm_binary(helm_version).parent}:{with_helm()['PATH']}"
        self.env = {"PATH": path}

    def make(self, folder, *templates, crds=()):
        manifests = map(json.dumps, [config_map(self.name), *templates])
        made = chart(self.vendor.folder / folder, *manifests, name=self.name)
        release(made / "crds", *crds)
        return made

    def install(self, made):
        config = self.vendor.cluster.kubeconfig()
        helm(config, "upgrade", "--install", self.name, made, version=self.version)
        time.sleep(1.5)

    def plan(self, made, code, **options):
        flags = self.vendor.flag, f"--crds={made}"
        return cli("plan", *flags, env=self.env, code=code, **options).stdout

    def follow(self, made, step):
        table = self.plan(made, 3)
        for command in steps(table)[step]:
            shell(command, more=[helm_binary(self.version)])
        self.plan(made, 0)
        self.install(made)
        return " ".join(table.split())

    def spec(self):
        answer = self.vendor.cluster.kubectl("get", f"{self.vendor.name}/a", "-ojson")
        return json.loads(answer.stdout)["spec"]


@pytest.mark.parametrize("helm_version", HELMS)
def test_a_crd_that_leaves_the_templates_is_kept_by_the_printed_command(vendor, helm_version):
    charts = Charts(vendor, helm_version)
    document = crd(vendor.group, "Widget", version("v1"))
    charts.install(charts.make("old", document))
    vendor.apply("a", "v1", size=1)
    new = charts.make("new", crds=[document])
    piped = run(helm_binary(helm_version), "template", "--include-crds", new).stdout
    assert "Keep Helm from deleting" in charts.plan("-", 3, input=piped)
    assert "would delete it, with 1 object. - default/a" in charts.follow(new, 2)
    assert charts.spec() == {"size": 1}


def test_a_crd_whose_annotation_is_spelled_otherwise_blocks_since_helm_deletes_it(vendor):
    charts = Charts(vendor, HELMS[-1])
    document = crd(vendor.group, "Widget", version("v1"))
    document["metadata"]["annotations"] = {"helm.sh/resource-policy": "Keep"}
    charts.install(charts.make("old", document))
    new = charts.make("new", crds=[document])
    assert "Keep Helm from deleting" in charts.plan(new, 3)
    charts.install(new)
    assert "NotFound" in vendor.cluster.kubectl("get", "crd", vendor.name, check=False).stderr


def test_a_renamed_group_names_the_old_one_with_its_objects_and_the_order(vendor):
    charts = Charts(vendor, HELMS[-1])
    charts.install(charts.make("old", crd(vendor.group, "Widget", version("v1"))))
    vendor.apply("a", "v1", size=1)
    table = charts.follow(charts.make("new", crd("renamed.test", "Widget", version("v1"))), 2)
    assert f"Keep Helm from deleting {vendor.name}" in table
    assert f"If widgets.renamed.test replaces {vendor.name}, mind the order." in table
    assert charts.spec() == {"size": 1}


@pytest.mark.parametrize("helm_version", HELMS)
def test_the_crds_folder_is_applied_by_the_command_of_step_5(vendor, helm_version):
    charts = Charts(vendor, helm_version)
    kind = f"{vendor.group}/v1/Widget"
    old = crd(vendor.group, "Widget", version("v1"))
    charts.install(charts.make("old", custom(kind, "a", spec={"size": 1}), crds=[old]))
    crds = [crd(vendor.group, name, version("v1", more=TEXT)) for name in ("Widget", "Gadget")]
    spec = {"size": 1, "more": "x"}
    gadget = custom(f"{vendor.group}/v1/Gadget", "a")
    charts.follow(charts.make("new", custom(kind, "a", spec=spec), gadget, crds=crds), 5)
    assert charts.spec() == spec
