"""Git and Helm repositories on this machine."""

import io
import json
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from tests.support.clients import run


def text_of(content):
    """A mapping is one document, and a tuple is several."""
    if isinstance(content, str):
        return content
    documents = content if isinstance(content, tuple) else (content,)
    return yaml.safe_dump_all(documents, sort_keys=False)


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.url = folder.as_uri()
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main")

    def git(self, *args):
        author = "-c", "user.name=test", "-c", "user.email=test@localhost"
        return run("git", "-C", self.folder, *author, *args).stdout.strip()

    def write(self, files):
        """None removes a file."""
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if content is None else path.write_text(text_of(content))

    def commit(self, files, tag=None):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=change")
        if tag:
            self.git("tag", tag)
        return self.git("rev-parse", "HEAD")


def chart_files(name, files, version="1.0.0", at="", **more):
    own = {"Chart.yaml": {"apiVersion": "v2", "name": name, "version": version, **more}}
    return {f"{at}/{path}".lstrip("/"): content for path, content in (own | files).items()}


def packed(name, version, files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for path, content in chart_files(name, files, version, at=name).items():
            data = text_of(content).encode()
            member = tarfile.TarInfo(path)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


class Server:
    """A Helm repository, which serves any other file too."""

    def __init__(self):
        self.files = {}
        self.requests = []
        # The value of Authorization that it wants, if it wants a login.
        self.login = None
        self._entries = {}

    def publish(self, name, version, files):
        archive = f"{name}-{version}.tgz"
        self.files[archive] = packed(name, version, files)
        entry = {"apiVersion": "v2", "name": name, "version": version, "urls": [archive]}
        self._entries.setdefault(name, []).insert(0, entry)
        index = {"apiVersion": "v1", "entries": self._entries}
        self.files["index.yaml"] = json.dumps(index).encode()

    @property
    def pulled(self):
        return sorted(path for path in self.requests if path.endswith(".tgz"))


@contextmanager
def serving():
    own = Server()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0].lstrip("/")
            own.requests.append(path)
            status = 200 if path in own.files else 404
            status = 401 if own.login and self.headers["Authorization"] != own.login else status
            content = own.files[path] if status == 200 else b""
            self.send_response(status)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        own.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield own
        finally:
            server.shutdown()


def item(api, name, namespace="", **fields):
    api_version, _, kind = api.rpartition("/")
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def application(name, /, *sources, project="default", prune=True, **destination):
    spec = {"source": sources[0]} if len(sources) == 1 else {"sources": list(sources)}
    spec["destination"] = destination or {"server": "https://kubernetes.default.svc"}
    spec |= {"project": project, "syncPolicy": {"automated": {"prune": prune}}}
    return item("argoproj.io/v1alpha1/Application", name, "argocd", spec=spec)


def helm_release(name, chart=None, version=None, source=("HelmRepository", "vendor"), **spec):
    if chart:
        reference = dict(zip(("kind", "name"), source, strict=True))
        own = {"chart": chart, "sourceRef": reference} | ({"version": version} if version else {})
        spec["chart"] = {"spec": own}
    return item("helm.toolkit.fluxcd.io/v2/HelmRelease", name, "default", spec=spec)


def flux_source(kind, name, url, **ref):
    spec = {"url": url} | ({"ref": ref} if ref else {})
    return item(f"source.toolkit.fluxcd.io/v1/{kind}", name, "default", spec=spec)


def flux_build(name, path, source="flux-system", **spec):
    spec = {
        "path": path,
        "prune": True,
        "sourceRef": {"kind": "GitRepository", "name": source},
    } | spec
    return item("kustomize.toolkit.fluxcd.io/v1/Kustomization", name, "default", spec=spec)
