"""`plan --charts`, with real helm as the judge of what a policy does to a chart."""

import sys

import pytest
import yaml

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sandbox.process import Process, free_port
from tests.support.clients import (
    ARGO_CD,
    answers,
    capabilities,
    chart,
    cli,
    cli_json,
    helm_binary,
    run,
    with_helm,
)
from tests.support.manifests import application, apply, install
from tests.support.planning import found_by, gaps_of
from tests.support.registry import registry

APPLICATIONS = "/apis/argoproj.io/v1alpha1/namespaces/default/applications"
HAS = ".Capabilities.APIVersions.Has"
GATED = "\n{apiVersion: v1, kind: Secret, metadata: {name: gated}}\n{{ end }}"
HELPER = f'{{{{ define "has" }}}}{{{{ if .context{HAS} .version }}}}y{{{{ end }}}}{{{{ end }}}}'
# Each tests for a group of its own, so that no other chart's rule can cover for it.
UNDERSTOOD = {
    "literal": f'{{{{ if {HAS} "literal.test/v1beta1" }}}}',
    "kind": f'{{{{ if ${HAS} "autoscaling/v1/HorizontalPodAutoscaler" }}}}',
    "negated": f"{{{{ if not ({HAS} `negated.test/v1beta1`) }}}}{{{{ else }}}}",
    "named": f'{{{{ define "x" }}}}{{{{ {HAS}\n "named.test/v1beta1" }}}}{{{{ end }}}}{{{{ if eq (include "x" .) "true" }}}}',  # noqa: E501
    "printf": f'{{{{ if {HAS} (printf "printf.test/%s" "v1beta1") }}}}',
    "twin": f'{{{{ if {HAS} "authorization.openshift.io/v1/RoleBinding" }}}}',
    "has": '{{ if has "has.test/v1beta1" $.Capabilities.APIVersions }}',
    "piped": f'{{{{ if "piped.test/v1beta1" | {HAS} }}}}',
    "helper": HELPER + '{{ if include "has" (dict "version" "helper.test/v1beta1" "context" $) }}',
    "harmless": f'{{{{/* {HAS} */}}}}{{{{ if and .Capabilities.KubeVersion ({HAS} "v1") }}}}',
}
COMPUTED = {
    "value": f"{{{{ if {HAS} .Values.api }}}}",
    "passed": HELPER + '{{ if include "has" (dict "version" .Values.api "context" $) }}',
    "assigned": '{{ $c := .Capabilities }}{{ if $c.APIVersions.Has "value.test/v1beta1" }}',
}


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox("1.34.3") as sandbox:
        install(sandbox, "argoproj.io", "Application", "v1alpha1")
        install(sandbox, "authorization.openshift.io", "RoleBinding", "v1")
        for group in (*UNDERSTOOD, "value", "sub", "packed", "pulled"):
            install(sandbox, f"{group}.test", "Thing", "v1", "v1beta1")
        yield sandbox


@pytest.fixture
def cluster(sandbox):
    yield sandbox
    sandbox.request("DELETE", APPLICATIONS)


def commit(repository):
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for step in (("init", "-b", "main"), ("add", "."), ("commit", "--message=all")):
        run(*git, *step)
    return run(*git, "rev-parse", "HEAD").stdout.strip()


def add(cluster, name, revision="", **source):
    item = application(name, source="Helm")
    item["spec"]["source"] = {"targetRevision": "main"} | source
    item["status"]["sync"]["revision"] = revision
    apply(cluster, item)


def asking(directory, group):
    template = f'{{{{ if {HAS} "{group}.test/v1beta1" }}}}{GATED}'.replace("gated", group)
    return chart(directory, template, name=group)


def plan(cluster, *flags, command=cli_json, **options):
    kubeconfig = f"--kubeconfig={cluster.kubeconfig()}"
    flags = "--charts", *(flags or ["--no-protect-charts"])
    return command("plan", kubeconfig, *flags, env=with_helm(), **options)


def differing(cluster, proxy, directories):
    configs = cluster.kubeconfig(), proxy.kubeconfig
    offers = [",".join(capabilities(config, ARGO_CD)) for config in configs]
    return {
        directory.name
        for directory in directories
        if len({run(helm_binary(), "template", directory, "-a", o).stdout for o in offers}) > 1
    }


def changing(result):
    """The application and the template of each object that a chart would stop rendering."""
    places = (place for each in found_by(result, "charts") for place in each["places"])
    return sorted((each["application"].partition("/")[2], each["file"]) for each in places)


def test_every_chart_that_changes_is_named_and_the_printed_policy_changes_none(
    cluster, serve, tmp_path
):
    repository = tmp_path / "repository"
    templates = UNDERSTOOD | COMPUTED
    charts = [chart(repository / name, text + GATED) for name, text in templates.items()]
    charts += [chart(repository / name, "") for name in ("sub", "packed")]
    asking(repository / "sub/charts/sub", "sub")
    run(
        helm_binary(),
        "package",
        asking(tmp_path / "p", "packed"),
        "-d",
        repository / "packed/charts",
    )
    for directory in charts:
        (directory / "values.yaml").write_text("api: value.test/v1beta1")
        (directory / "values.schema.json").write_text('{"title": "core.v1.Capabilities"}')
    revision = commit(repository)
    for directory in charts:
        add(cluster, directory.name, revision, repoURL=repository.as_uri(), path=directory.name)

    changed = differing(cluster, serve(cluster, "--no-protect-charts"), charts)
    assert changed == {directory.name for directory in charts} - {"harmless"}
    result = plan(cluster, code=3)
    assert {name for name, _ in changing(result)} == changed
    assert ("literal", "templates/all.yaml") in changing(result)
    assert max(map(len, plan(cluster, command=cli, code=3).stdout.splitlines())) <= 80
    assert plan(cluster, "--protect-charts")["outcome"] == "clear"

    (tmp_path / "policy").write_text(
        plan(cluster, "--no-protect-charts", "-oconfig", command=cli).stdout
    )
    assert differing(cluster, serve(cluster, "--config", tmp_path / "policy"), charts) == set()


def test_a_chart_is_rendered_with_each_kind_of_value_that_its_application_gives(cluster, tmp_path):
    repository = tmp_path / "repository"
    keys = "override", "globbed", "file", "inline", "object", "set", "name"
    each_gated = (f"{{{{ if and .Values.{key} ({HAS} $api) }}}}{GATED}" for key in keys[:-1])
    templates = [text.replace("gated", key) for text, key in zip(each_gated, keys, strict=False)]
    templates += [f"{{{{ if {HAS} $api }}}}{GATED}".replace("gated", '"{{ .Release.Name }}"')]
    chart(repository / "top", '{{ $api := "value.test/v1beta1" }}', *templates)
    for name, text in {
        "override.yaml": "override: true",
        "globbed/a/values.yaml": "globbed: true",
        "parameter.txt": "x",
        "top/.argocd-source.yaml": "helm: {valueFiles: [../override.yaml, /globbed/**/*.yaml]}",
    }.items():
        (repository / name).parent.mkdir(exist_ok=True, parents=True)
        (repository / name).write_text(text)
    helm = {"releaseName": "name", "parameters": [{"name": "set", "value": "a,b"}]}
    helm["fileParameters"] = [{"name": "file", "path": "../parameter.txt"}]
    source = {"revision": commit(repository), "repoURL": repository.as_uri(), "path": "top"}
    add(cluster, "a", **source, helm=helm | {"values": "inline: true"})
    add(cluster, "b", **source, helm=helm | {"valuesObject": {"object": True}})
    (found,) = found_by(plan(cluster, code=3), "charts")
    assert {place["object"] for place in found["places"]} == set(keys)


def test_helm_repositories_dependencies_and_value_files_at_the_synced_revision(cluster, tmp_path):
    served = tmp_path / "served"
    repository = tmp_path / "repository"
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    run(helm_binary(), "package", asking(tmp_path / "p", "pulled"), "-d", served)
    run(helm_binary(), "repo", "index", served)
    asking(repository / "sub", "sub")
    dependencies = [
        {"name": "pulled", "version": "^1", "repository": url},
        {"name": "sub", "version": "1.0.0", "repository": "file://../sub"},
    ]
    (chart(repository / "top", "") / "Chart.yaml").write_text(
        yaml.safe_dump(
            {"apiVersion": "v2", "name": "top", "version": "1.0.0", "dependencies": dependencies}
        )
    )
    (repository / "values.yaml").write_text("a: b")
    asking(repository / "other", "value")
    (repository / "top/templates/linked.yaml").symlink_to("../../other/templates/all.yaml")
    synced = commit(repository)
    chart(repository / "sub", "", name="sub")
    commit(repository)

    add(cluster, "git", synced, repoURL=repository.as_uri(), path="top")
    several = application("several")
    several["spec"]["sources"] = [
        {
            "repoURL": url,
            "chart": "pulled",
            "targetRevision": "^1",
            "helm": {"valueFiles": ["$v/values.yaml"]},
        },
        {"repoURL": repository.as_uri(), "ref": "v"},
    ]
    apply(cluster, several)
    server = [sys.executable, "-m", "http.server", port, "--bind=127.0.0.1", "-d", served]
    with Process(server, tmp_path / "log") as process:
        process.wait_for(lambda: answers(url))
        result = plan(cluster, code=3)
    assert gaps_of(result) == []
    assert changing(result) == [
        ("git", "charts/pulled/templates/all.yaml"),
        ("git", "charts/sub/templates/all.yaml"),
        ("git", "templates/linked.yaml"),
        ("several", "templates/all.yaml"),
    ]
    assert process.output().count("GET /pulled-1.0.0.tgz") == 1


def test_a_chart_in_an_oci_registry(cluster, tmp_path):
    run(helm_binary(), "package", asking(tmp_path / "p", "pulled"), "-d", tmp_path)
    with registry("charts/pulled", "1.0.0", (tmp_path / "pulled-1.0.0.tgz").read_bytes()) as (
        host,
        digest,
    ):
        add(cluster, "by-tag", "1.0.0", repoURL=f"{host}/charts", chart="pulled")
        add(cluster, "by-digest", digest, repoURL=f"oci://{host}/charts/pulled", path=".")
        result = plan(cluster, code=3)
    assert (gaps_of(result), len(changing(result))) == ([], 2)


def test_what_an_application_says_is_never_an_option_a_command_or_another_path(cluster, tmp_path):
    repository = tmp_path / "repository"
    mark = tmp_path / "ran"
    asking(tmp_path / "outside", "literal")
    (chart(repository / "linked", "") / "templates/x").symlink_to(tmp_path / "outside/templates")
    commit(repository)
    url = repository.as_uri()
    sources = [
        {"repoURL": f"--upload-pack=touch {mark}", "path": "."},
        {"repoURL": f"ext::sh -c touch% {mark}", "path": "."},
        {"repoURL": str(repository), "path": "linked"},
        {"repoURL": url, "path": "linked", "targetRevision": f"--upload-pack=touch {mark}"},
        {"repoURL": url, "path": "../outside"},
        {"repoURL": url, "path": str(tmp_path / "outside")},
        {"repoURL": url, "path": "linked"},
        {"repoURL": "http://127.0.0.1:1", "chart": f"--untardir={mark}"},
        {"repoURL": "http://user:s3cret@127.0.0.1:1", "chart": "a"},
        {"repoURL": url, "path": "linked", "plugin": {}},
    ]
    for number, source in enumerate(sources):
        add(cluster, f"a{number}", **source)
    result = plan(cluster, code=4)
    gaps = " ".join(gaps_of(result))
    assert changing(result) == []
    assert [number for number in range(len(sources)) if f"/a{number}" not in gaps] == [], gaps
    assert not mark.exists()
    assert "s3cret" not in str(result)
    assert "protectCharts" not in plan(cluster, "-oconfig", command=cli, code=4).stdout
