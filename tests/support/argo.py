"""A real Argo CD as processes beside a sandbox: Redis, the repo server, and controllers."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from kube_discovery_proxy.gitops.cluster_secret import SELECTOR
from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox, api_of
from kube_discovery_proxy.sandbox.process import PATIENCE_SECONDS, Process, free_port
from tests.support.clients import helm_binary, run, with_helm
from tests.support.manifests import create, install
from tests.support.namespace import own_network

LATEST = "3.4.3"
OLDER = "2.12.3"
GROUP = "/apis/argoproj.io/v1alpha1/namespaces/argocd"
CORE = "/api/v1/namespaces/argocd"
IN_CLUSTER = {"server": "https://kubernetes.default.svc"}
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
CONTROLLER = "system:serviceaccount:default:controller"
REFRESH = "argocd.argoproj.io/refresh"
# The repo server remembers a revision for a second.
REVISION_CACHE_SECONDS = 1.5


def argocd(version):
    return binaries.program("argocd", f"argocd-cli=={version}")


def redis():
    return binaries.program("redis-server", "redis-server==8.8.0")


@contextmanager
def isolated(*releases, version=LATEST):
    """The controller's metrics port binds every address. Nothing can be fetched from inside."""
    argocd(version), redis(), helm_binary(), binaries.program("etcd", binaries.ETCD)
    for release in releases:
        binaries.kubernetes("kubectl", release)
    with own_network():
        yield


@contextmanager
def installed(release, *others, version=LATEST):
    """Argo CD on a new cluster. `others` are the releases that the test may start besides."""
    with (
        isolated(release, *others, version=version),
        Sandbox(release) as sandbox,
        ArgoCd(sandbox, version) as argo,
    ):
        yield argo


@cache
def _usage(version, component):
    env = {"ARGOCD_BINARY_NAME": f"argocd-{component}"}
    return subprocess.check_output([argocd(version), "--help"], env=env, text=True)


def service_account(sandbox):
    """A kubeconfig for `CONTROLLER`, whom the apiserver throttles, unlike an administrator."""
    path = sandbox.kubeconfig("controller")
    if not path.exists():
        accounts = "/api/v1/namespaces/default/serviceaccounts"
        create(sandbox, accounts, {"metadata": {"name": "controller"}})
        role = "--clusterrole=cluster-admin"
        sandbox.kubectl("create", "clusterrolebinding", "controller", role, f"--user={CONTROLLER}")
        token = create(sandbox, f"{accounts}/controller/token", {"spec": {"audiences": []}})
        text = sandbox.kubeconfig("direct").read_text()
        path.write_text(text.replace(sandbox.tokens["direct"], token["status"]["token"]))
    return path


def chart_files(name, *templates):
    return {
        f"{name}/Chart.yaml": json.dumps({"apiVersion": "v2", "name": name, "version": "1.0.0"}),
        f"{name}/templates/all.yaml": "\n---\n".join(templates),
    }


class ArgoCd:
    def __init__(self, sandbox, version=LATEST):
        self.sandbox = sandbox
        self.version = version
        self._folder = Path(tempfile.mkdtemp(dir=sandbox.directory))
        self.repository = self._folder / "git"
        self._redis_port = free_port()
        self._repo_port = free_port()

    def __enter__(self):
        self._configure()
        with ExitStack() as stack:
            cache = [redis(), "--bind", "127.0.0.1", "--port", self._redis_port, "--save", ""]
            stack.enter_context(Process(cache, self._folder / "redis.log"))
            flags = {"address": "127.0.0.1", "port": self._repo_port, "disable-tls": "true"}
            flags |= {"metrics-address": "127.0.0.1", "metrics-port": free_port()}
            flags["revision-cache-expiration"] = "1s"
            self._latest = stack.enter_context(self._start("repo-server", flags))
            # A prune is a delete in the foreground, which the collector has to finish.
            self._collector = stack.enter_context(self._collect_garbage())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def upgrade_kubernetes(self, release):
        """The collector too: an older one may wait for ever on a version that is gone."""
        self._collector.kill()
        self.sandbox.stop()
        self.sandbox.start(release)
        self._collector = self._stack.enter_context(self._collect_garbage())

    def controller(self, kubeconfig, env=None, account=None, **more):
        """A new one, with nothing cached on its disk, as in a new pod.

        With an `account` to mount, it takes its real in-cluster configuration from that and `env`.
        """
        flags = {"namespace": "argocd", "metrics-port": free_port(), "app-resync": 10}
        flags |= {"repo-server": f"127.0.0.1:{self._repo_port}", "repo-server-plaintext": "true"}
        flags |= {"app-resync-jitter": 0, "self-heal-timeout-seconds": 1, **more}
        faked = {} if account else {"KUBECONFIG": str(kubeconfig), "ARGOCD_FAKE_IN_CLUSTER": "true"}
        self._latest = self._start("application-controller", flags, faked | (env or {}), account)
        return self._latest

    def generator(self, kubeconfig):
        """The ApplicationSet controller."""
        subresources = {"name": "v1alpha1", "subresources": {"status": {}}}
        install(self.sandbox, "argoproj.io", "ApplicationSet", subresources)
        flags = {
            f"{name}-addr": f"127.0.0.1:{free_port()}" for name in ("metrics", "probe", "webhook")
        }
        flags |= {"namespace": "argocd", "argocd-repo-server": f"127.0.0.1:{self._repo_port}"}
        flags["repo-server-plaintext"] = "true"
        return self._start("applicationset-controller", flags, {"KUBECONFIG": str(kubeconfig)})

    def push(self, files):
        """Commit these files. A mapping is written as JSON, and None removes its file."""
        for name, content in files.items():
            file = self.repository / name
            file.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                file.unlink()
            else:
                file.write_text(content if isinstance(content, str) else json.dumps(content))
        self._git("add", "--all")
        self._git("commit", "--allow-empty", "--message=change")
        self.revision = self._git("rev-parse", "HEAD")

    @contextmanager
    def git_is_down(self):
        aside = self.repository.rename(self._folder / "aside")
        time.sleep(REVISION_CACHE_SECONDS)
        try:
            yield
        finally:
            aside.rename(self.repository)

    def add(self, *names, destination=IN_CLUSTER, namespace="default", cascade=False, retries=4):
        """An Application for each of these folders, with prune and self-heal."""
        for name in names:
            spec = self.spec(name, {"namespace": namespace, **destination}, retries)
            finalizers = ["resources-finalizer.argocd.argoproj.io"] if cascade else []
            self._create("Application", {"name": name, "finalizers": finalizers}, spec)

    def spec(self, path, destination, retries=4):
        retry = {"limit": retries, "backoff": {"duration": "1s", "factor": 1}}
        return {
            "project": "default",
            "source": {"repoURL": self.repository.as_uri(), "targetRevision": "main", "path": path},
            "destination": destination,
            "syncPolicy": {"automated": {"prune": True, "selfHeal": True}, "retry": retry},
        }

    def clear(self):
        """Drop the Applications, their files and the cluster Secrets, and leave their objects."""
        self.sandbox.request("DELETE", f"{GROUP}/applications")
        for left in json.loads(self.sandbox.request("GET", f"{GROUP}/applications")[1])["items"]:
            name = left["metadata"]["name"]
            change = {"metadata": {"finalizers": None}}
            self._patch(f"{GROUP}/applications/{name}", change)
        for folder in self.repository.glob("[!.]*"):
            shutil.rmtree(folder) if folder.is_dir() else folder.unlink()
        self.sandbox.request("DELETE", f"{CORE}/secrets?labelSelector={SELECTOR}")
        self.settings({})

    def forget(self, *names):
        """Delete these Applications, and leave their objects."""
        for name in names:
            self.sandbox.request("DELETE", f"{GROUP}/applications/{name}")

    def settings(self, data):
        self._patch(f"{CORE}/configmaps/argocd-cm", {"data": data or None})

    def application(self, name):
        return json.loads(self.sandbox.request("GET", f"{GROUP}/applications/{name}")[1])

    def status(self, name):
        return self.application(name).get("status") or {}

    def errors(self, name):
        conditions = self.status(name).get("conditions", ())
        return " ".join(each["message"] for each in conditions if each["type"].endswith("Error"))

    def refresh(self, name):
        self._patch(
            f"{GROUP}/applications/{name}", {"metadata": {"annotations": {REFRESH: "hard"}}}
        )

    def change(self, name, change):
        self._patch(f"{GROUP}/applications/{name}", change)

    def sync_by_hand(self, name, *resources, prune=True):
        """Start a sync as argocd-server does for the UI, and give the phase in which it ends."""
        self.until(lambda: "operation" not in self.application(name), lambda: self._messages(name))
        sync = {"revision": self.revision, "prune": prune, "resources": list(resources)}
        operation = {"initiatedBy": {"username": "a person"}, "sync": sync}
        self.change(name, {"operation": operation, "status": {"operationState": None}})

        def outcome():
            # In one read: an automatic sync that follows at once clears the state.
            application = self.application(name)
            return "operation" not in application and application["status"].get("operationState")

        return self.until(outcome, lambda: self._messages(name))["phase"]

    def phase(self, name):
        """That of the last sync, or None, as for a moment when an automatic one starts."""
        return self.status(name).get("operationState", {}).get("phase")

    def refusal(self, name):
        """Wait until a sync has failed for the prune guard, and give what the UI shows."""

        def message():
            state = self.status(name).get("operationState", {})
            is_refused = state.get("phase") == "Failed" and "by pruneGuard" in state["message"]
            return is_refused and state["message"]

        return self.until(message, lambda: self._messages(name))

    def compare(self, *names):
        """Have the controller render and compare these anew, and wait until it has."""
        for name in names:
            self.refresh(name)
        for name in names:
            self.until(lambda n=name: REFRESH not in json.dumps(self.application(n)["metadata"]))

    def sync(self, *names):
        """Wait until these are in sync with the last commit."""
        self.compare(*names)
        for name in names:
            self.until(lambda n=name: self.is_synced(n), lambda n=name: self._messages(n))

    def is_synced(self, name):
        application = self.application(name)
        status = application.get("status", {})
        state = status.get("sync", {}).get("status"), status.get("sync", {}).get("revision")
        return state == ("Synced", self.revision) and "operation" not in application

    def until(self, condition, explain=str):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (value := condition()):
            assert self._latest.popen.poll() is None, self._latest.output()[-3000:]
            assert time.monotonic() < deadline, explain() or self._errors_logged()
            time.sleep(0.2)
        return value

    def _messages(self, name):
        messages = re.findall(r'"message": (".*")', json.dumps(self.status(name), indent=0))
        return "\n".join([*messages, self._errors_logged()])

    def _errors_logged(self):
        lines = self._latest.output().splitlines()
        return "\n".join([line for line in lines if '"level":"info"' not in line][-10:])

    def _collect_garbage(self):
        return self.sandbox.garbage_collector(self.sandbox.kubeconfig())

    def _configure(self):
        create(self.sandbox, "/api/v1/namespaces", {"metadata": {"name": "argocd"}})
        labels = {"app.kubernetes.io/part-of": "argocd"}
        settings = {"metadata": {"name": "argocd-cm", "labels": labels}}
        create(self.sandbox, f"{CORE}/configmaps", settings)
        secret = {"metadata": {"name": "argocd-secret", "labels": labels}}
        create(self.sandbox, f"{CORE}/secrets", secret | {"stringData": {"server.secretkey": "k"}})
        for kind in ("Application", "AppProject"):
            install(self.sandbox, "argoproj.io", kind, "v1alpha1")
        project = {
            "sourceRepos": ["*"],
            "destinations": [{"namespace": "*", "server": "*"}],
            "clusterResourceWhitelist": [{"kind": "*", "group": "*"}],
        }
        self._create("AppProject", {"name": "default"}, project)
        self.repository.mkdir()
        self._git("init", "--initial-branch=main")

    def _create(self, kind, metadata, spec):
        body = {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": metadata}
        create(self.sandbox, f"{GROUP}/{kind.lower()}s", body | {"spec": spec})

    def _patch(self, path, change):
        status, answer = self.sandbox.request("PATCH", path, change)
        assert status == 200, answer

    def _git(self, *args):
        author = "-c", "user.name=test", "-c", "user.email=test@localhost"
        return run("git", "-C", self.repository, *author, *args).stdout.strip()

    def _start(self, component, flags, env=None, account=None):
        home = tempfile.mkdtemp(dir=self._folder)
        flags = {"redis": f"127.0.0.1:{self._redis_port}", **flags}
        known = {f: v for f, v in flags.items() if f" --{f} " in _usage(self.version, component)}
        command = [argocd(self.version)]
        command += [f"--{flag}={value}" for flag, value in known.items()]
        env = with_helm() | dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), home) | (env or {})
        env |= {"ARGOCD_BINARY_NAME": f"argocd-{component}", "ARGOCD_GPG_ENABLED": "false"}
        env |= {"ARGOCD_PLUGINSOCKFILEPATH": home, "ARGOCD_ASK_PASS_SOCK": f"{home}/askpass"}
        if account:
            mounts = f'mount -t tmpfs run /run && mkdir -p {ACCOUNT} && mount --bind "$0" {ACCOUNT}'
            private = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
            command = [*private, "sh", "-c", f'{mounts} && exec "$@"', account, *command]
        return Process(command, Path(home, f"{component}.log"), env)


class Calls:
    """What one user has asked of a sandbox from now on, by its audit log."""

    def __init__(self, sandbox, user="proxied"):
        self._sandbox = sandbox
        self._user = user
        self._earlier = {event["auditID"] for event in sandbox.audit(user)}

    def events(self):
        return [e for e in self._sandbox.audit(self._user) if e["auditID"] not in self._earlier]

    def objects(self, *verbs):
        """As resource/name, for each request that was carried out, Argo CD's own aside."""
        return sorted(
            f"{api_of(event).resource}/{event['objectRef'].get('name', '')}"
            for event in self.events()
            if event["verb"] in verbs
            and event["objectRef"].get("namespace") != "argocd"
            and event["responseStatus"]["code"] < 300
            and "dryRun" not in event["requestURI"]
        )

    def deleted(self):
        return sorted(set(self.objects("delete", "deletecollection")))


RECORDER = """
apiVersion: v1
kind: ConfigMap
metadata: {name: offered}
data:
  apis: {{ .Capabilities.APIVersions | sortAlpha | uniq | join " " | quote }}
"""


def offered_to_charts(argo, application="recorder", cluster=None):
    """What an application with the template RECORDER is given, when it is rendered anew."""
    cluster = cluster or argo.sandbox
    path = "/api/v1/namespaces/default/configmaps/offered"
    argo.push({f"{application}/stamp": str(time.time())})
    argo.sync(application)
    return set(json.loads(cluster.request("GET", path)[1])["data"]["apis"].split())
