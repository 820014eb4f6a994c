"""A vendor's small CRDs, and a user who follows `plan`'s steps to the letter."""

import json
import re
import time
from itertools import count

from tests.support.argo import GROUP, REVISION_CACHE_SECONDS
from tests.support.clients import cli, cli_json, shell
from tests.support.manifests import CRDS, apply, backdate, crd, create, custom
from tests.support.planning import found_by

GROUPS = (f"v{number}.test" for number in count())
TEXT = {"type": "string"}
NUMBER = {"type": "integer"}


def version(name, required=(), served=True, rules=(), **fields):
    """A version whose spec has just these fields."""
    spec = {"type": "object", "properties": {"size": NUMBER, **fields}}
    spec |= {"required": list(required)} if required else {}
    spec |= {"x-kubernetes-validations": list(rules)} if rules else {}
    schema = {"type": "object", "properties": {"spec": spec}}
    return {"name": name, "served": served, "schema": {"openAPIV3Schema": schema}}


def release(folder, *definitions):
    """Write CRDs into a folder. Each is a document, or the arguments of `crd`."""
    folder.mkdir(parents=True, exist_ok=True)
    for each in definitions:
        document = each if isinstance(each, dict) else crd(*each)
        (folder / f"{document['metadata']['name']}.json").write_text(json.dumps(document))
    return folder


def steps(table):
    """The commands that a plan prints under each of its steps."""
    sections = re.findall(r"^Step (\d):.*\n((?: .*\n)*)", table, re.MULTILINE)
    commands = r"^    ((?:helm|kubectl|kube-discovery-proxy) .*)"
    return {int(number): re.findall(commands, text, re.MULTILINE) for number, text in sections}


class Vendor:
    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = folder
        self.group = next(GROUPS)
        self.name = f"widgets.{self.group}"
        self.flag = f"--kubeconfig={cluster.kubeconfig()}"
        self.path = f"{CRDS}/{self.name}"

    def installs(self, *versions):
        """The first is stored. The change is backdated, or a migration would wait."""
        document = crd(self.group, "Widget", *versions)
        if self.cluster.request("PATCH", self.path, {"spec": document["spec"]})[0] != 200:
            create(self.cluster, CRDS, document)
        time.sleep(1.5)
        backdate(self.cluster, self.name)

    def apply(self, name, version, manager="first", check=True, **spec):
        item = custom(f"{self.group}/{version}/Widget", name, spec=spec)
        flags = "--server-side", f"--field-manager={manager}", "--validate=false", "-ojson"
        return apply(self.cluster, item, *flags, check=check)

    def next(self, *versions):
        return f"--crds={release(self.folder / 'next', (self.group, 'Widget', *versions))}"

    def plan(self, *flags, **options):
        return cli_json("plan", self.flag, *flags, **options)


def details(result):
    return [
        (each["status"], each["blocks"], place["object"], place["detail"])
        for each in found_by(result, "schemas")
        for place in each["places"]
    ]


class Follower:
    """Argo CD's application `crds` has the vendor's CRDs, and `shop` has the objects."""

    def __init__(self, argo, by_hand=lambda table: None):
        self.argo = argo
        self.by_hand = by_hand
        self.tables = []

    def start(self, first, files):
        for name in ("crds", "shop"):
            self.argo.push(self._files(first) if name == "crds" else files)
            self.argo.add(name)
            change = {"spec": {"syncPolicy": {"syncOptions": ["ServerSideApply=true"]}}}
            self.argo.sandbox.request("PATCH", f"{GROUP}/applications/{name}", change)
            self.argo.sync(name)

    def plan(self, goal, code):
        flags = f"--kubeconfig={self.argo.sandbox.kubeconfig('direct')}", f"--crds={goal}"
        self.tables.append(cli("plan", *flags, code=code).stdout)
        return steps(self.tables[-1])

    def upgrade(self, goal, between=None):
        """Take the steps to a release, and give their numbers in turn."""
        argo = self.argo
        taken = []
        while (due := self.plan(goal, code=(0, 3))) and (number := min(due)) < 5:
            assert taken.count(number) < 2, self.tables[-1]
            taken.append(number)
            if number == 1:
                assert list(due) == [1]
                taken += self.upgrade(between)
                continue
            self.by_hand(self.tables[-1])
            for command in due[number]:
                shell(command, cwd=argo.repository, code=(0, 3) if number == 2 else 0)
            if number < 4:
                argo.push({})
                argo.sync("crds", "shop")
        old = {f"crds/{path.name}": None for path in (argo.repository / "crds").iterdir()}
        argo.push(old | self._files(goal))
        # Self-heal would otherwise apply the commit that Argo CD saw last, with the old CRDs.
        time.sleep(REVISION_CACHE_SECONDS)
        argo.refresh("crds")
        for command in due[5]:
            shell(command)
        argo.sync("crds", "shop")
        return [*taken, 5]

    def _files(self, folder):
        return {f"crds/{path.name}": path.read_text() for path in folder.iterdir()}


# A chart's releases. 1.1 adds a field, 2.0 drops v1beta1, and 3.0 drops the field `colour` too.
WIDGETS = {
    "1.0.0": (version("v1", colour=TEXT), version("v1beta1", colour=TEXT)),
    "1.1.0": (version("v1", colour=TEXT, more=TEXT), version("v1beta1", colour=TEXT, more=TEXT)),
    "2.0.0": (version("v1", colour=TEXT),),
    "3.0.0": (version("v1"),),
}


def widget_crd(number):
    return crd("shop.test", "Widget", *WIDGETS[number])


def widget_chart(number):
    """Like many, it has its CRD only if a value says so."""
    template = f"{{{{ if .Values.crds }}}}\n{json.dumps(widget_crd(number))}\n{{{{ end }}}}"
    return {"templates/crd.yaml": template}


def publish_widgets(server):
    for number in WIDGETS:
        server.publish("widgets", number, widget_chart(number))
        server.files[f"widgets/{number}/crds.yaml"] = json.dumps(widget_crd(number)).encode()
