"""What `scan --base` blocks on, where it points, and what `fix --base` then does."""

import base64
import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.clients import cli, cli_json, helm_binary, kustomize_binary, run, shell
from tests.support.planning import gaps_of
from tests.support.repositories import (
    application,
    chart_files,
    flux_build,
    flux_source,
    helm_release,
    item,
    text_of,
)
from tests.support.vendor import widget_crd

pytestmark = pytest.mark.slow

SCAN = "scan", "--base=main"
OLD = "shop.test/v1beta1/Widget"
NEW = "shop.test/v1/Widget"
OWN = "https://git.test/own"


def pinned(vendor, number, name="widgets", /, values=None, **more):
    helm = {"valuesObject": {"crds": True} if values is None else values}
    source = {"repoURL": vendor.url, "chart": "widgets", "targetRevision": number, "helm": helm}
    return {f"{name}.yaml": application(name, source, **more)}


def installed_by(installer, vendor, number, values):
    if installer == "Argo CD":
        return pinned(vendor, number, values=values)
    release = helm_release("w", "widgets", number, values=values)
    return {"widgets.yaml": (flux_source("HelmRepository", "vendor", vendor.url), release)}


def bump(repository, vendor, files, to="3.0.0"):
    repository.commit(pinned(vendor, "1.0.0") | files)
    repository.write(pinned(vendor, to))


def edited_lines(result):
    """The file and the text of each line that the result points to."""
    places = (place for finding in result["findings"] for place in finding["places"])
    return [
        (p["file"], Path(p["file"]).read_text().splitlines()[p["line"] - 1].strip()) for p in places
    ]


def test_it_points_to_the_patch_the_value_or_the_template_that_sets_the_field(repository, vendor):
    template = text_of(item(NEW, "c")) + "spec:\n  {{- toYaml .Values.spec | nindent 2 }}"
    templates = {
        "templates/c.yaml": template,
        "templates/d.yaml": text_of(item(NEW, "d", spec={"colour": "grey"})),
        "values.yaml": {"spec": {"size": 1, "colour": "green"}},
    }
    files = {
        "base/all.yaml": (item(NEW, "a", spec={"size": 1}), item(NEW, "b", spec={"colour": "red"})),
        "base/kustomization.yaml": {"resources": ["all.yaml"]},
        "prod/kustomization.yaml": {
            "resources": ["../base"],
            "namePrefix": "p-",
            "patches": [{"path": "a.yaml"}],
        },
        "prod/a.yaml": item(NEW, "a", spec={"colour": "blue"}),
    }
    bump(repository, vendor, files | chart_files("shop", templates, at="shop"))
    assert sorted(edited_lines(cli_json(*SCAN, code=3))) == [
        ("base/all.yaml", "colour: red"),
        ("prod/a.yaml", "colour: blue"),
        ("shop/templates/d.yaml", "colour: grey"),
        ("shop/values.yaml", "colour: green"),
    ]


def test_an_object_in_the_values_of_a_remote_chart_is_found_and_no_other_chart_is_fetched(
    repository, vendor
):
    vendor.publish("raw", "1.0.0", {"templates/all.yaml": "{{ toYaml .Values.object }}"})
    vendor.publish("own", "1.0.0", {"templates/all.yaml": item(OLD, "hidden")})
    files = {
        "source.yaml": flux_source("HelmRepository", "vendor", vendor.url),
        "raw.yaml": helm_release("raw", "raw", "1.0.0", values={"object": item(OLD, "a")}),
        "own.yaml": helm_release("own", "own", "1.0.0"),
    }
    bump(repository, vendor, files)
    result = cli_json(*SCAN, code=3)
    assert edited_lines(result) == [("raw.yaml", "apiVersion: shop.test/v1beta1")]
    assert vendor.pulled == ["raw-1.0.0.tgz", "widgets-1.0.0.tgz", "widgets-3.0.0.tgz"]
    assert result["coverage"]["not_rendered"] == 1
    (finding,) = cli_json(*SCAN, "--charts", code=3)["findings"]
    assert {place["object"] for place in finding["places"]} == {"a", "hidden"}


def test_a_chart_that_would_stop_rendering_an_object_blocks(repository, vendor):
    gated = (
        '{{ if .Capabilities.APIVersions.Has "shop.test/v1beta1" }}\n'
        + text_of(item("v1/Secret", "a"))
        + "{{ end }}"
    )
    bump(
        repository, vendor, chart_files("shop", {"templates/a.yaml": gated}, at="shop"), to="2.0.0"
    )
    (finding,) = cli_json(*SCAN, code=3)["findings"]
    assert (finding["api"], finding["status"]) == ("v1/Secret", "pruned")


def test_only_what_the_change_brings_blocks(repository, vendor):
    typo = item(NEW, "a", spec={"sise": 1})
    old = {
        "gone.yaml": item("shop.test/v1alpha1/Widget", "b"),
        "job.yaml": item("batch/v1beta1/CronJob", "c"),
    }
    bump(repository, vendor, {"a.yaml": typo} | old)
    repository.write({"job.yaml": old["job.yaml"] | {"spec": {}}})
    notes = cli_json(*SCAN)["notes"]
    assert ("2 objects already" in notes[1], "1 object had a removed API" in notes[0]) == (
        True,
        True,
    )

    repository.write({"a.yaml": item(NEW, "a", spec={"sise": 1, "size": "big"})})
    repository.write({"new.yaml": item("batch/v1beta1/CronJob", "d")})
    assert sorted(edited_lines(cli_json(*SCAN, code=3))) == [
        ("a.yaml", "size: big"),
        ("new.yaml", "apiVersion: batch/v1beta1"),
    ]


def test_a_change_that_touches_no_release_is_clear_and_fetches_nothing(repository, vendor):
    settings = {"resources": [f"{vendor.url}/widgets/1.0.0/crds.yaml", "a.yaml"]}
    files = {"app/kustomization.yaml": settings, "app/a.yaml": item("v1/ConfigMap", "a")}
    repository.commit(pinned(vendor, "1.0.0") | files)
    repository.write({"README.md": "Hello", "app/a.yaml": item("v1/ConfigMap", "b")})
    repository.write(
        {"app/kustomization.yaml": settings | {"images": [{"name": "a", "newTag": "b"}]}}
    )
    assert cli(*SCAN, "-omarkdown").stdout == "Nothing blocks the merge: it changes no release.\n"
    assert vendor.requests == []


def test_it_compares_with_the_merge_base_and_not_with_what_main_has_since(repository, vendor):
    repository.commit(pinned(vendor, "1.0.0") | {"a.yaml": item(OLD, "a")})
    repository.git("branch", "other")
    repository.commit(pinned(vendor, "2.0.0"))
    repository.git("checkout", "other")
    assert cli_json(*SCAN)["upgrades"] == []


@pytest.mark.parametrize("by", ["name", "server", "folder"])
def test_a_release_reaches_only_its_own_cluster(repository, vendor, by):
    def cluster(name, number):
        objects = {f"apps/{name}/a.yaml": item(OLD, name)}
        if by == "folder":
            release = helm_release("widgets", "widgets", number, values={"crds": True})
            source = flux_source("HelmRepository", "vendor", vendor.url)
            builds = flux_build("infra", f"infra/{name}"), flux_build("apps", f"apps/{name}")
            return objects | {
                f"infra/{name}/a.yaml": (source, release),
                f"clusters/{name}/a.yaml": builds,
            }
        where = {by: f"https://{name}.test" if by == "server" else name}
        own = application(f"{name}-apps", {"repoURL": OWN, "path": f"apps/{name}"}, **where)
        return objects | pinned(vendor, number, name, **where) | {f"{name}-apps.yaml": own}

    repository.commit(
        cluster("staging", "1.0.0") | cluster("prod", "1.0.0") | {"loose.yaml": item(OLD, "loose")}
    )
    repository.write(cluster("staging", "2.0.0"))
    (finding,) = cli_json(*SCAN, code=3)["findings"]
    assert {place["object"] for place in finding["places"]} == {"staging", "loose"}

    cli("fix", "--base=main", "--write")
    assert [
        "v1beta1" in Path(f"apps/{name}/a.yaml").read_text() for name in ("staging", "prod")
    ] == [False, True]


@pytest.mark.parametrize("kind", ["v1/Namespace", "v1/PersistentVolumeClaim", "crd"])
@pytest.mark.parametrize("installer", ["Argo CD", "Helm"])
def test_what_the_installer_would_delete_blocks_until_the_advice_is_taken(
    repository, vendor, kind, installer
):
    whole = widget_crd("1.0.0") if kind == "crd" else item(kind, "data")
    whole["metadata"]["annotations"] = "MARKS"
    template = json.dumps(whole).replace('"MARKS"', "{{ toJson .Values.marks }}")
    vendor.publish("widgets", "4.0.0", {"templates/a.yaml": template})
    vendor.publish(
        "widgets", "5.0.0", {"crds/a.yaml": widget_crd("1.0.0")} if installer == "Helm" else {}
    )

    def files(number, **marks):
        return installed_by(installer, vendor, number, {"marks": marks})

    repository.commit(files("4.0.0"))
    repository.write(files("5.0.0"))
    result = cli_json(*SCAN, code=3)
    (finding,) = result["findings"]
    assert finding["action"].startswith(f"Keep {installer} from deleting {whole['kind']}")
    assert "5.0.0" in edited_lines(result)[0][1]

    key, value = re.search(r"annotates it with (\S+?)=(\S+),", finding["advice"]).groups()
    repository.write(files("4.0.0", **{key: value}))
    cli(*SCAN)
    repository.commit({})
    repository.write(files("5.0.0", **{key: value}))
    cli(*SCAN)


POLICY = "helm.sh/resource-policy"
OPTIONS = "argocd.argoproj.io/sync-options"


@pytest.mark.parametrize(
    ("installer", "marks", "code"),
    [
        ("Helm", {"labels": {POLICY: "keep"}}, 3),
        ("Helm", {"annotations": {"argocd.argoproj.io/hook": "PreSync"}}, 3),
        ("Helm", {"annotations": {"helm.sh/hook": "pre-install"}}, 0),
        ("Argo CD", {"annotations": {POLICY: "keep"}}, 3),
        ("Argo CD", {"annotations": {OPTIONS: "prune=false"}}, 3),
        ("Argo CD", {"annotations": {OPTIONS: "Replace=true, Prune=false"}}, 0),
    ],
)
def test_a_mark_counts_only_in_the_form_that_the_installer_heeds(
    repository, vendor, installer, marks, code
):
    vendor.publish("widgets", "6.0.0", {"templates/a.yaml": "{{ toJson .Values.whole }}"})
    claim = item("v1/PersistentVolumeClaim", "data")
    claim["metadata"] |= marks
    other = item("v1/ConfigMap", "other")
    repository.commit(installed_by(installer, vendor, "6.0.0", {"whole": claim}))
    repository.write(installed_by(installer, vendor, "6.0.0", {"whole": other}))
    cli(*SCAN, code=code)


def test_where_no_file_shows_the_installer_each_possible_one_must_be_stopped(repository):
    def files(renders, **marks):
        claim = item("v1/PersistentVolumeClaim", "data")
        claim["metadata"]["annotations"] = marks
        template = f"{{{{ if .Values.renders }}}}{json.dumps(claim)}{{{{ end }}}}"
        return {
            "own/Chart.yaml": "apiVersion: v2\nname: own\nversion: 1.0.0\n",
            "own/values.yaml": json.dumps({"renders": renders}),
            "own/templates/a.yaml": template,
        }

    repository.commit(files(True, **{POLICY: "keep"}))
    repository.write(files(False, **{POLICY: "keep"}))
    (finding,) = cli_json(*SCAN, code=3)["findings"]
    assert finding["action"].startswith("Keep Argo CD from deleting")
    key, value = re.search(r"annotates it with (\S+?)=(\S+),", finding["advice"]).groups()
    repository.commit(files(True, **{POLICY: "keep", key: value}))
    repository.write(files(False, **{POLICY: "keep", key: value}))
    cli(*SCAN)


def test_a_value_that_turns_the_crds_off_blocks_unless_nothing_prunes(repository, vendor):
    for prune, code in ((True, 3), (False, 0)):
        repository.commit(pinned(vendor, "1.0.0", prune=prune))
        repository.write(pinned(vendor, "1.0.0", values={}, prune=prune))
        cli(*SCAN, code=code)


def test_a_release_may_be_removed_once_its_objects_are_gone(repository, vendor):
    repository.commit(pinned(vendor, "1.0.0") | {"a.yaml": item(NEW, "a")})
    repository.write({"widgets.yaml": None})
    assert cli(*SCAN, code=3).stdout.startswith("Do not merge: the removal of widgets 1.0.0")
    repository.write({"a.yaml": None})
    cli(*SCAN)


def test_the_printed_fix_moves_an_object_with_its_patch_and_leaves_what_it_cannot_prove(
    repository, vendor
):
    patch = {
        "target": {"group": "shop.test", "version": "v1beta1", "kind": "Widget", "name": "a"},
        "path": "p.yaml",
    }
    files = {
        "base/a.yaml": "# Ours.\n" + text_of(item(OLD, "a", spec={"size": 1})),
        "base/kustomization.yaml": {"resources": ["a.yaml"]},
        "prod/kustomization.yaml": {"resources": ["../base"], "patches": [patch]},
        "prod/p.yaml": item(OLD, "a", spec={"size": 2}),
        "red.yaml": item(OLD, "red", spec={"colour": "red"}),
    }
    bump(
        repository,
        vendor,
        files | chart_files("shop", {"templates/a.yaml": item(OLD, "c")}, at="shop"),
    )
    table = cli(*SCAN, code=3).stdout
    assert table.startswith("Do not merge: widgets 1.0.0 to 3.0.0")
    (command,) = re.findall(r"^    (kube-discovery-proxy fix .*)", table, re.MULTILINE)
    said = shell(command, more=[helm_binary(), kustomize_binary()], code=3).stderr
    assert said.startswith("Fixed 2 objects and 2 references in 4 files, and refused 1.")
    assert "red.yaml:1" in said
    assert Path("base/a.yaml").read_text().startswith("# Ours.\napiVersion: shop.test/v1\n")
    repository.write({"red.yaml": item(NEW, "red")})
    cli(*SCAN)


def test_the_comment_fits_github_and_no_name_in_it_is_markup(repository, vendor):
    names = [f"@team-{number}<img>{'x' * 200}" for number in range(40)]
    many = {f"apps/{n}.yaml": item(OLD, name) for n, name in enumerate(names)}
    for size in (1, 12):
        more = {
            f"templates/{n}.yaml": item("v1/Namespace", f"{n}{names[0]}") for n in range(40 * size)
        }
        vendor.publish("widgets", f"0.{size}.0", more)
        repository.commit(pinned(vendor, f"0.{size}.0") | many)
        repository.write(pinned(vendor, "2.0.0"))
        comment = cli(*SCAN, "-omarkdown", code=3).stdout
        assert (len(comment) < 65_000, "cut short" in comment) == (True, size == 12)
        first, *_ = comment.splitlines()
        assert first.startswith(f"## Do not merge: widgets 0.{size}.0 to 2.0.0")
        above, _, folded = comment.partition("<details>")
        assert len(above.splitlines()) < 30
        assert folded.endswith("</details>\n")
        inline = [child for token in MarkdownIt().parse(comment) for child in token.children or ()]
        assert {child.type for child in inline} == {"text", "code_inline"}
        assert "@" not in "".join(child.content for child in inline if child.type == "text")


def test_an_unknown_ref_and_a_shallow_clone_get_their_remedy(repository, vendor, tmp_path):
    bump(repository, vendor, {"a.yaml": item(OLD, "a")})
    assert "knows no commit nope" in cli("scan", "--base=nope", code=1).stderr
    assert "knows no commit" in cli("scan", "--base=", code=1).stderr
    assert "no Git work tree" in cli(*SCAN, tmp_path, code=1).stderr
    repository.git("checkout", "-b", "bump")
    repository.commit({})
    run("git", "clone", "--depth=1", "--no-single-branch", repository.url, tmp_path / "clone")
    again = "scan", "--base=origin/main", tmp_path / "clone"
    remedy = re.search(r"`(git [^`]+)`", cli(*again, code=1).stderr)[1]
    run(*remedy.split(), cwd=tmp_path / "clone")
    cli(*again, code=3)


def test_a_repository_that_fails_is_never_clear_and_a_login_is_used_but_not_changed(
    repository, vendor, tmp_path
):
    def gap(files):
        repository.write(files)
        (said,) = gaps_of(cli_json(*SCAN, env=home, code=4))
        return said

    home = {"HELM_CONFIG_HOME": str(tmp_path / "helm"), "HELM_CACHE_HOME": str(tmp_path / "cache")}
    repository.commit(pinned(vendor, "1.0.0"))
    assert "pin a version that it has" in gap(pinned(vendor, "^9"))
    down = json.dumps(pinned(vendor, "1.1.0")["widgets.yaml"]).replace(
        vendor.url, "http://u:s3cret@127.0.0.1:1"
    )
    said = gap({"widgets.yaml": down})
    assert ("cannot be reached" in said, "s3cret" in said) == (True, False)
    vendor.login = f"Basic {base64.b64encode(b'user:word').decode()}"
    assert "`helm repo add` with --username" in gap(pinned(vendor, "1.1.0"))

    run(
        helm_binary(),
        "repo",
        "add",
        "own",
        vendor.url,
        "--username=user",
        "--password=word",
        env=home,
    )
    before = contents(tmp_path)
    assert cli_json(*SCAN, env=home)["upgrades"][0]["to"] == "1.1.0"
    assert contents(tmp_path) == before


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_pull_request_runs_nothing_reads_nothing_outside_and_has_no_value_printed(
    repository, vendor, tmp_path
):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "crd.yaml").write_text(text_of(widget_crd("2.0.0")))
    (outside / "kustomization.yaml").write_text("resources: [crd.yaml]")
    function = item("a.test/v1/Function", "a")
    function["metadata"]["annotations"] = {"config.kubernetes.io/function": "exec: {path: ./run}"}
    repository.commit({"vendor/crd.yaml": widget_crd("1.0.0"), "a.yaml": item(OLD, "a")})
    attempts = {
        "up": {"resources": ["../../outside"]},
        "whole": {"Resources": [str(outside)]},
        "file": {"configMapGenerator": [{"name": "a", "files": [f"k={outside}/crd.yaml"]}]},
        "link": {"resources": ["crd.yaml"]},
        "home": {"helmGlobals": {"chartHome": str(tmp_path)}, "helmCharts": [{"name": "outside"}]},
    }
    repository.write(
        {f"{name}/kustomization.yaml": settings for name, settings in attempts.items()}
    )
    Path("link/crd.yaml").symlink_to(outside / "crd.yaml")
    repository.write({"run/kustomization.yaml": {"generators": ["f.yaml"]}, "run/f.yaml": function})
    repository.write({"run/run": f"#!/bin/sh\ntouch {tmp_path}/ran"})
    Path("run/run").chmod(0o755)
    failing = {"templates/a.yaml": "{{ fail .Values.word }}", "values.yaml": "word: s3cret"}
    repository.write(chart_files("loud", failing | {"crds/a.yaml": widget_crd("1.0.0")}, at="loud"))
    result = cli_json(*SCAN, code=4)
    assert (result["findings"], (tmp_path / "ran").exists(), "s3cret" in str(result)) == (
        [],
        False,
        False,
    )
    assert str(result).count("leaves the repository") == len(attempts) + 1
