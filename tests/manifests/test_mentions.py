"""Which texts name an old API, and whether they would make an object or select one."""

import pytest

from kube_discovery_proxy.apis import lifecycle, vendors
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.manifests import mentions
from kube_discovery_proxy.manifests.objects import Text

CRON = "batch/v1beta1/CronJob"


def found(file, text):
    def wanted(kind):
        return lifecycle.removed_by(kind, Release(1, 34)) or bool(vendors.find(*kind))

    return [
        (str(m.kind), m.line, m.role.name, m.name) for m in mentions.find(Text(text), file, wanted)
    ]


@pytest.mark.parametrize(
    ("file", "text", "mention"),
    [
        (
            "a.tf",
            'm = {\n  kind = "CronJob"\n  apiVersion = "batch/v1beta1"\n}',
            (CRON, 3, "MAKES", ""),
        ),
        (
            "a.tf",
            '  api_version = "batch/v1beta1"\r\n  kind = "CronJob"\r\n',
            (CRON, 1, "MAKES", ""),
        ),
        (
            "a.jsonnet",
            "{ apiVersion: 'batch/v1beta1', kind: 'CronJob', metadata: { name: 'a' } }",
            (CRON, 1, "SELECTS", "a"),
        ),
        ("values.yaml", "cronJob:\n  apiVersion: batch/v1beta1", (CRON, 2, "MAKES", "")),
        (
            "values.yaml",
            "x:\n- kind: Job\n  apiVersion: batch/v1\n- apiVersion: batch/v1beta1\n  kind: CronJob",
            (CRON, 4, "MAKES", ""),
        ),
        (
            "templates/_a.tpl",
            '{{- define "cronjob" }}{{ print "batch/v1beta1" }}{{ end }}',
            (CRON, 1, "MAKES", ""),
        ),
        ("a.sh", "curl $API/apis/batch/v1beta1/namespaces/a/cronjobs", (CRON, 1, "MAKES", "")),
        ("a.yaml", "kinds: [batch/v1beta1/CronJob]", (CRON, 1, "SELECTS", "")),
        (
            "a.yaml",
            "target:\n  kind: CronJob\n  version: v1beta1\n  name: a",
            (CRON, 3, "SELECTS", "a"),
        ),
        (
            "a.yaml",
            "- apiGroups: [batch]\n  apiVersions:\n  - v1beta1\n  resources:\n  - cronjobs",
            (CRON, 3, "SELECTS", ""),
        ),
        (
            "a.yaml",
            "- kind: Ingress\n  group: extensions",
            ("extensions/v1beta1/Ingress", 2, "SELECTS", ""),
        ),
        ("README.md", "apiVersion: batch/v1beta1\nkind: CronJob", (CRON, 1, "PROSE", "")),
        ("a.yaml", "# apiVersion: batch/v1beta1", (CRON, 1, "PROSE", "")),
        ("a.jsonnet", "/*\n  apiVersion: 'batch/v1beta1'\n*/", (CRON, 2, "PROSE", "")),
        ("a.yaml", "description: It was batch/v1beta1 once.", (CRON, 1, "PROSE", "")),
    ],
)
def test_a_mention(file, text, mention):
    assert found(file, text) == [mention]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (
            "templates/a.yaml",
            "{{ if $new }}\napiVersion: batch/v1\n{{ else }}\napiVersion: batch/v1beta1\n{{ end }}",
        ),
        ("templates/a.yaml", '{{ if .Capabilities.APIVersions.Has "batch/v1beta1" }}{{ end }}'),
        (
            "crd.yaml",
            "spec:\n  group: cert-manager.io\n  version: v1alpha2\n  versions:\n  - name: v1alpha2",
        ),
        ("a.yaml", "kinds: [batch/v1beta1/CronJob, batch/v1/CronJob]"),
        ("a.yaml", "- {apiGroups: [batch], apiVersions: [v1, v1beta1], resources: [cronjobs]}"),
        ("a.yaml", "- {group: extensions, kind: Deployment}\n- {group: apps, kind: Deployment}"),
        ("a.yaml", "managedFields:\n- manager: a\n  apiVersion: batch/v1beta1"),
        ("a.yaml", "apiVersion: external-secrets.io/v1alpha1\nkind: PushSecret"),
        ("a.yaml", "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization"),
        ("a.tf", '# kube-discovery-proxy: ignore\napiVersion = "batch/v1beta1"'),
        ("a.go", 'import "k8s.io/client-go/kubernetes/typed/ex/v1beta1"'),
    ],
)
def test_what_is_none(file, text):
    assert found(file, text) == []


@pytest.mark.parametrize("filler", [0, 10])
def test_a_helpers_name_tells_the_kind_of_a_bare_version(filler):
    lines = ['{{ define "podDisruptionBudget.name" }}a{{ end }}']
    lines += ['{{- define "podSecurityPolicy.apiVersion" -}}']
    lines += ["{{- $release := .Values.kubeTargetVersionOverride }}"] * filler
    lines += ['{{- print "policy/v1beta1" -}}{{ end }}']
    mention = "policy/v1beta1/PodSecurityPolicy", len(lines), "MAKES", ""
    assert found("templates/_helpers.tpl", "\n".join(lines)) == [mention]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_may_end_in_any_way(end):
    lines = ["a: 1", "kind: CronJob", "apiVersion: batch/v1beta1", ""]
    assert found("a.yaml", end.join(lines)) == [(CRON, 3, "MAKES", "")]
    lines.insert(2, "# kube-discovery-proxy: ignore")
    assert found("a.yaml", end.join(lines)) == []
