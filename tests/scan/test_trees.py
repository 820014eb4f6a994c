"""`scan` on whole trees: what a chart would stop rendering, a tree's CRDs, and the gaps."""

import pytest

from kube_discovery_proxy.manifests.objects import MAX_BYTES
from tests.support.clients import cli, cli_json
from tests.support.manifests import crd
from tests.support.planning import found_by, gaps_of
from tests.support.repositories import (
    Repository,
    application,
    chart_files,
    flux_source,
    helm_release,
    item,
    serving,
    text_of,
)
from tests.support.vendor import TEXT, version, widget_crd

pytestmark = pytest.mark.slow

FINE = {"ns.yaml": item("v1/Namespace", "shop")}
SECRET = text_of(item("v1/Secret", "a"))
OLD_JOB = text_of(item("batch/v1beta1/CronJob", "a"))
OWN = "https://git.test/own"


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Repository(tmp_path).write


def gated(api, text=SECRET, condition="true"):
    return (
        f'{{{{ if and {condition} (.Capabilities.APIVersions.Has "{api}") }}}}\n{text}{{{{ end }}}}'
    )


def shop(template, **files):
    return chart_files("shop", {"templates/a.yaml": template, **files}, at="shop")


def places(result):
    return [
        (p["file"], p.get("line"), p["object"]) for f in result["findings"] for p in f["places"]
    ]


@pytest.mark.parametrize(
    ("template", "question", "is_lost"),
    [
        (gated("batch/v1beta1/CronJob"), "-t1.25", True),
        (gated("batch/v1beta1/CronJob"), "-t1.32", True),
        (gated("batch/v1beta1/CronJob"), "-t1.24", False),
        (gated("external-secrets.io/v1beta1"), "--upgrade=external-secrets=0.17", True),
        (gated("external-secrets.io/v1beta1"), "-t1.32", False),
        (gated("external-secrets.io/v1"), "--upgrade=external-secrets=0.17", False),
        (gated("policy/v1beta1/PodSecurityPolicy"), "-t1.32", False),
        (
            '{{ if semverCompare "<1.30" .Capabilities.KubeVersion.Version }}\n'
            + SECRET
            + "{{ end }}",
            "-t1.30",
            True,
        ),
        (
            SECRET.replace("name: a", "name: a{{ randAlpha 9 }}")
            + gated("batch/v1beta1/CronJob", ""),
            "-t1.25",
            False,
        ),
    ],
)
def test_what_a_chart_would_stop_rendering_blocks(write, template, question, is_lost):
    write(shop(template) | FINE)
    result = cli_json("scan", question, ".", code=3 if is_lost else 0)
    assert places(result) == ([("shop/templates/a.yaml", 2, "a")] if is_lost else [])


def test_only_the_values_in_use_count_and_turning_the_object_off_clears_it(write):
    def app(wanted):
        helm = {"valueFiles": ["$own/env/prod.yaml"]}
        sources = {"repoURL": OWN, "path": "shop", "helm": helm}, {"repoURL": OWN, "ref": "own"}
        return {
            "app.yaml": application("shop", *sources, project="a"),
            "env/prod.yaml": {"wanted": wanted},
        }

    write(
        shop(
            gated("batch/v1beta1/CronJob", condition=".Values.wanted"),
            **{"values.yaml": "wanted: true"},
        )
    )
    write(app(True))
    (finding,) = found_by(cli_json("scan", "-t1.25", ".", code=3), "charts")
    assert [(p["application"], p["project"]) for p in finding["places"]] == [
        ("Application argocd/shop", "a")
    ]
    write(app(False))
    cli("scan", "-t1.25", ".")


def test_remote_charts_and_bases_are_counted_and_fetched_only_when_asked(write):
    with serving() as server:
        server.publish("jobs", "1.0.0", {"templates/a.yaml": OLD_JOB})
        server.files["all.yaml"] = OLD_JOB.encode()
        dependency = {"name": "jobs", "version": "1.0.0", "repository": server.url}
        write(chart_files("own", {}, at="own", dependencies=[dependency]))
        write(
            {
                "app.yaml": application(
                    "a", {"repoURL": server.url, "chart": "jobs", "targetRevision": "1.0.0"}
                )
            }
        )
        write(
            {
                "flux.yaml": (
                    flux_source("HelmRepository", "vendor", server.url),
                    helm_release("a", "jobs", "1.0.0"),
                )
            }
        )
        write({"base/kustomization.yaml": {"resources": [f"{server.url}/all.yaml?token=s3cret"]}})
        table = cli("scan", "-t1.25", ".").stdout
        assert table.startswith("No API blocks 1.25 (4 charts or bases not rendered)")
        assert (server.requests, "s3cret" in table) == ([], False)
        result = cli_json("scan", "-t1.25", "--charts", ".", code=3)
        assert server.pulled == ["jobs-1.0.0.tgz"]
    assert {file for file, _, _ in places(result)} == {
        "app.yaml",
        "flux.yaml",
        "base/kustomization.yaml",
        "own/charts/jobs/templates/a.yaml",
    }
    down = cli_json("scan", "-t1.25", "--charts", ".", code=4)
    assert (len(gaps_of(down)), "s3cret" in str(down)) == (4, False)


def test_objects_are_judged_by_the_crds_beside_them(write):
    write(
        {
            "crd.yaml": widget_crd("2.0.0"),
            "typo.yaml": item("shop.test/v1/Widget", "b", spec={"sise": 1}),
        }
    )
    (finding,) = cli_json("scan", ".")["findings"]
    assert (finding["blocks"], "spec.sise" in finding["places"][0]["detail"]) == (False, True)
    write({"typo.yaml": None, "a.yaml": item("shop.test/v1beta1/Widget", "a")})
    assert places(cli_json("scan", ".", code=3)) == [("a.yaml", 1, "a")]
    assert "not served by its CRD" in " ".join(cli("fix", "-t1.32", ".", code=3).stderr.split())
    write({"prod/crd.yaml": widget_crd("1.0.0")})
    cli("scan", ".")


def test_the_new_crds_deprecations_and_changes_within_one_version(write):
    deprecating = crd("shop.test", "Widget", "v1", version("v1beta1") | {"deprecated": True})
    write(
        {"new.yaml": deprecating, "objects/a.yaml": item("shop.test/v1beta1/Widget", "a", spec={})}
    )
    (finding,) = cli_json("scan", "--fail-on=deprecated", "--crds=new.yaml", "objects", code=2)[
        "findings"
    ]
    assert finding["replacement"] == "shop.test/v1/Widget"
    write({"old.yaml": crd("shop.test", "Widget", version("v1beta1"))})
    write({"new.yaml": crd("shop.test", "Widget", version("v1beta1", ["owner"], owner=TEXT))})
    cli("scan", "--crds=old.yaml", "--crds=new.yaml", "objects", code=3)


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"a.yaml": OLD_JOB.replace("name: a", "name: {{ a }}-b")}, 3),
        ({"a.yaml": OLD_JOB.replace("name: a", "name: {{ a }}-b").replace("v1beta1", "v1")}, 0),
        ({"a.yaml": OLD_JOB.replace("batch/v1beta1", "{{ a }}/b")}, 4),
        ({"a.yaml": "apiVersion: batch/v1\nkind: CronJob\nmetadata: [a]"}, 0),
        ({"a.yaml": "apiVersion: batch/v1beta1\nkind: CronJob\nmetadata: [a]"}, 3),
        ({"a/kustomization.yaml": {"resources": ["../deleted"]}}, 0),
        (shop('name: {{ template "absent" . }}'), 0),
        (shop('apiVersion: {{ template "absent" . }}'), 4),
        (shop(gated("batch/v1beta1/CronJob", '{{ else }}{{ fail "needs it" }}')), 4),
        ({"a.tf": "#" * MAX_BYTES + "\n"}, 0),
        ({"a.tf": "#" * MAX_BYTES + '\napiVersion = "batch/v1beta1"'}, 4),
    ],
    ids=range(11),
)
def test_what_is_not_understood_is_a_gap_only_if_it_can_matter_and_is_always_named(
    write, files, code
):
    write(files | FINE)
    result = cli_json("scan", "-t1.32", ".", code=code)
    is_read = "metadata: [a]" in str(files)
    assert bool(result["notes"] or gaps_of(result)) is not is_read
    cli("fix", "-t1.32", ".", code=code)


@pytest.mark.parametrize(
    "failure", ["{{ fail .Values.word }}", "{{ .Values.word }}: [", "{{ toDate .Values.word }}"]
)
def test_no_value_is_printed_in_any_format(write, failure):
    write(
        shop(f"apiVersion: {{{{ .Values.api }}}}\n{failure}", **{"values.yaml": "word: s3cret"})
        | FINE
    )
    for output in ("table", "markdown", "json", "html"):
        result = cli("scan", f"-o{output}", ".", code=4)
        assert ("templates/a.yaml" in result.stdout, "s3cret" in result.stdout + result.stderr) == (
            True,
            False,
        )


def test_a_clear_result_fits_on_a_screen(write):
    kinds = "SecretStore", "ExternalSecret", "ClusterSecretStore", "ClusterExternalSecret"
    apis = [
        *(f"external-secrets.io/v1beta1/{kind}" for kind in kinds),
        "karpenter.sh/v1beta1/NodePool",
    ]
    for number in range(30):
        write(
            {f"{number}.yaml": (*(item(api, "a") for api in apis), helm_release(f"r{number}", "a"))}
        )
        write({f"broken{number}.yaml": "apiVersion: v1\nkind: ["})
    write(shop("{{ fail `no` }}"))
    assert len(cli("scan", ".").stdout.splitlines()) <= 24
    assert "10.yaml" in cli("scan", "--fail-on=deprecated", ".", code=2).stdout
