"""Real Helm deletes no CRD that has objects. Each promise has a control that loses the object."""

import json
from itertools import count

import pytest

from tests.support.argo import service_account
from tests.support.clients import chart, cli, helm, helm_binary, report_of, shell
from tests.support.manifests import CRDS, config_map, crd, create, custom
from tests.support.marks import in_test_all

pytestmark = pytest.mark.parametrize("version", [in_test_all("3.19.0"), "4.2.0"])
_numbers = count()


@pytest.fixture
def proxy(cluster, serve):
    return serve(cluster, "--mode=observe", kubeconfig=service_account(cluster))


class Release:
    """A release with a CRD in its templates, and one object of it: its own, or one made by hand."""

    def __init__(self, cluster, kubeconfig, version, folder, *, is_own):
        self.cluster = cluster
        self.kubeconfig = kubeconfig
        self.version = version
        self.name = f"r{next(_numbers)}"
        self.chart = folder / self.name
        self.group = f"{self.name}.test"
        self.crd = crd(self.group, "Thing", "v1")
        self.thing = custom(f"{self.group}/v1/Thing", "a")
        self.things = f"/apis/{self.group}/v1/namespaces/default/things"
        self.upgrade(self.crd)
        cluster.kubectl("wait", "--for=condition=Established", f"crd/things.{self.group}")
        cluster.apiserver.wait_for(lambda: self.group in cluster.kubectl("api-versions").stdout)
        if is_own:
            self.upgrade(self.crd, self.thing)
        else:
            create(cluster, self.things, self.thing)

    def render(self, *manifests):
        return chart(self.chart, *map(json.dumps, (config_map(self.name), *manifests)))

    def upgrade(self, *manifests, code=0):
        return self.helm("upgrade", "--install", self.name, self.render(*manifests), code=code)

    def move_crd_out_of_templates(self, *manifests):
        (self.chart / "crds").mkdir(exist_ok=True)
        (self.chart / "crds/crd.json").write_text(json.dumps(self.crd))
        self.upgrade(*manifests, code=(0, 1))

    def helm(self, *args, code=0):
        return helm(self.kubeconfig, *args, version=self.version, code=code)

    def has_object(self):
        status, body = self.cluster.request("GET", f"{CRDS}/things.{self.group}")
        is_going = status == 404 or b"deletionTimestamp" in body
        return not is_going and self.cluster.request("GET", f"{self.things}/a")[0] == 200


def commands(proxy):
    """The commands of the last refusal: the one that keeps the CRD, and the one that deletes it."""
    return proxy.events("delete_refused")[-1]["next_step"].split("`")[1::2]


@pytest.mark.parametrize("is_own", [True, False])
def test_a_crd_that_leaves_the_templates(cluster, proxy, version, tmp_path, is_own):
    for kubeconfig in (service_account(cluster), proxy.kubeconfig):
        release = Release(cluster, kubeconfig, version, tmp_path, is_own=is_own)
        rendered = [release.thing] if is_own else []
        release.move_crd_out_of_templates(*rendered)
        assert release.has_object() == (kubeconfig == proxy.kubeconfig)
    (held,) = report_of(proxy)["refused_deletes"]
    assert held["application"] == f"Helm release default/{release.name}"
    shell(commands(proxy)[0], cluster)
    release.upgrade(*rendered)
    assert release.has_object()
    proxy.wait_for(lambda: not report_of(proxy)["refused_deletes"])


def test_what_takes_only_its_own_objects_finishes(cluster, proxy, version, tmp_path):
    upgraded, uninstalled = (
        Release(cluster, proxy.kubeconfig, version, tmp_path, is_own=True) for _ in range(2)
    )
    upgraded.upgrade()
    uninstalled.helm("uninstall", uninstalled.name)
    for release in (upgraded, uninstalled):
        cluster.kubectl("wait", "--for=delete", f"crd/things.{release.group}")
    assert proxy.events("delete_refused") == []


def test_an_uninstall_keeps_the_objects_of_others_and_both_ways_out_end_it(
    cluster, proxy, version, tmp_path
):
    control = Release(cluster, service_account(cluster), version, tmp_path, is_own=False)
    control.helm("uninstall", control.name)
    assert not control.has_object()
    for way, is_kept in enumerate((True, False)):
        release = Release(cluster, proxy.kubeconfig, version, tmp_path, is_own=False)
        release.helm("uninstall", release.name, code=1)
        assert release.has_object()
        shell(commands(proxy)[way], cluster)
        release.helm("uninstall", release.name, "--ignore-not-found")
        release.helm("status", release.name, code=1)
        assert release.has_object() == is_kept


def test_run_fails_where_helm_may_not(cluster, version, tmp_path):
    release = Release(cluster, service_account(cluster), version, tmp_path, is_own=False)
    upgrade = helm_binary(version), "upgrade", release.name, release.render()
    result = cli("run", f"--kubeconfig={service_account(cluster)}", "--", *upgrade, code=(1, 3))
    assert "the prune guard is holding 1 delete" in result.stderr
    assert release.has_object()
