"""What really happens to a case's object. Nothing here reads a schema."""

import json
import time
from copy import deepcopy

from tests.support.manifests import CRDS

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
TYPES = {
    "POST": "application/json",
    "PUT": "application/json",
    "PATCH": "application/merge-patch+json",
    "APPLY": "application/apply-patch+yaml",
}
TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"


class HarmError(Exception):
    pass


class Trial:
    def __init__(self, link, token, case):
        self._link = link
        self._token = token
        self.case = case
        self._crd = f"{CRDS}/{case.now['metadata']['name']}"
        self._installs = 0
        self._installed = None

    def install(self, document):
        """Each install has a column of its own, by which its arrival can be seen."""
        self._installs += 1
        document = deepcopy(document)
        column = {"name": f"c{self._installs}", "type": "string", "jsonPath": ".kind"}
        for version in document["spec"]["versions"]:
            version["additionalPrinterColumns"] = [column]
        if self._installed:
            document["metadata"] = self._call("GET", self._crd)["metadata"]
            self._call("PUT", self._crd, document)
        else:
            self._call("POST", CRDS, document)
        self._installed = document["spec"]

    def wait(self):
        served = next(v["name"] for v in self._installed["versions"] if v["served"])
        path = f"{self._path(served, '')}?labelSelector=none&limit=1"
        deadline = time.monotonic() + 120
        while f'"c{self._installs}"'.encode() not in self._send("GET", path, accept=TABLE)[1]:
            assert time.monotonic() < deadline, self._send("GET", path, accept=TABLE)
            time.sleep(0.05)

    def make(self, *, with_status=True):
        writers = [w for w in self.case.writers if with_status or not w.subresource]
        for writer in writers:
            self._write(writer, is_new=writer is writers[0])
        self._read(writers)

    def exercise(self):
        """Read, store, apply, edit and make it anew. Raise `HarmError` at the first harm."""
        writers = self.case.writers
        self._read(writers)
        for writer in writers:
            self._write(writer)
            self._read(writers)
        for version in self._installed["versions"]:
            if version["storage"] and version["served"]:
                label = {"metadata": {"labels": {"seen": "yes"}}}
                self._call("PATCH", self._path(version["name"]), label)
        self._read(writers)
        writers[0].fields["spec"]["note"] += 1
        self._write(writers[0])
        self._read(writers)
        self.delete()
        self.make(with_status=False)

    def delete(self):
        self._send("DELETE", self._path(self.case.writers[0].version))

    def _write(self, writer, *, is_new=False):
        item = {"apiVersion": f"{self.case.group}/{writer.version}", "kind": "Thing"}
        item |= {"metadata": {"name": "thing"}, **writer.fields}
        query = f"?fieldManager={writer.name}&fieldValidation=Strict"
        path = f"{self._path(writer.version)}/{writer.subresource}".rstrip("/")
        if writer.way == "client":
            item["metadata"] = {"name": "thing", "annotations": {LAST_APPLIED: json.dumps(item)}}
        if writer.way == "server":
            self._call("APPLY", f"{path}{query}&force=true", item)
        elif is_new:
            self._call("POST", self._path(writer.version, "") + query, item)
        else:
            self._call("PATCH", path + query, _without_nulls(item))

    def _read(self, writers):
        for writer in writers:
            live = self._call("GET", self._path(writer.version))
            # A server-side apply to an object that another has made adds to a list with keys.
            is_merged = writer.way == "server" and writer is not writers[0]
            if not _holds(live, writer.fields, is_merged):
                raise HarmError(f"a value of {writer.name} is lost")

    def _path(self, version, name="/thing"):
        return f"/apis/{self.case.group}/{version}/namespaces/default/things{name}"

    def _call(self, verb, path, body=None):
        status, answer = self._send(verb, path, body)
        if status >= 300:
            raise HarmError(f"{verb} {path} gets {status}: {answer[:600]}")
        return json.loads(answer)

    def _send(self, verb, path, body=None, accept="application/json"):
        headers = self._token | {"Accept": accept, "Content-Type": TYPES.get(verb, "")}
        method = "PATCH" if verb == "APPLY" else verb
        self._link.request(method, path, body and json.dumps(body), headers)
        answer = self._link.getresponse()
        return answer.status, answer.read()


def _without_nulls(value):
    """In a merge patch a null would delete, and a client sends only what has changed."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}


def _holds(live, sent, is_merged):
    """Tell whether all that was sent is there. A merged list may have other items in between."""
    if isinstance(sent, dict):
        return isinstance(live, dict) and all(
            key in live and _holds(live[key], item, is_merged) for key, item in sent.items()
        )
    if not isinstance(sent, list):
        return live == sent
    if not isinstance(live, list) or (len(live) != len(sent) and not is_merged):
        return False
    rest = iter(live)
    return all(any(_holds(found, item, is_merged) for found in rest) for item in sent)
