"""A vendor's chart whose next release loses objects, and a pull request that bumps it."""

import os
import subprocess
from pathlib import Path

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.process import PATIENCE_SECONDS

OLD = "1.0.0"
NEW = "2.0.0"
CRD_NAME = "queues.broker.example"
QUEUE = """\
apiVersion: broker.example/v1
kind: Queue
metadata: {name: orders, namespace: default}
"""
_CRD = f"""\
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: {CRD_NAME}}}
spec:
  group: broker.example
  scope: Namespaced
  names: {{kind: Queue, plural: queues}}
  versions:
    - {{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: {{type: object}}}}}}
"""
_SETTINGS = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: broker}
"""
_RELEASE = """\
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {{name: broker, namespace: default}}
spec:
  url: {url}
  ref: {{tag: {version}}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {{name: broker, namespace: default}}
spec:
  chart:
    spec:
      chart: .
      sourceRef: {{kind: GitRepository, name: broker}}
"""


class Vendor:
    def __init__(self, directory: Path) -> None:
        self._charts = directory / "broker"
        # The user's repository. Its work tree has the bump, and `main` does not.
        self.repository = directory / "gitops"
        self.repository.mkdir()
        # Neither Git nor Helm is to read or write the user's own settings.
        self._environment = {
            "HOME": str(directory),
            "PATH": os.pathsep.join([str(binaries.helm().parent), os.environ.get("PATH", "")]),
        }
        self._publish(OLD, "templates/crd.yaml")
        self._publish(NEW, "crds/crd.yaml")
        self._commit(self.repository, {"broker.yaml": self._release(OLD), "orders.yaml": QUEUE})
        (self.repository / "broker.yaml").write_text(self._release(NEW))

    def install_old(self, kubeconfig: Path) -> None:
        self._require(*self._installing(OLD, kubeconfig))

    def try_new(self, kubeconfig: Path) -> int:
        """Give Helm's exit code, since the prune guard is meant to make it fail."""
        return self.run(*self._installing(NEW, kubeconfig)).returncode

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        """Run a program in the user's repository."""
        try:
            return subprocess.run(
                command,
                cwd=self.repository,
                env=self._environment,
                capture_output=True,
                text=True,
                timeout=PATIENCE_SECONDS,
            )
        except FileNotFoundError:
            raise UserError(f"the demo needs {command[0]}; install it") from None

    def _installing(self, version: str, kubeconfig: Path) -> tuple[str, ...]:
        """Check out a release of the chart, and give the command that installs it."""
        self._git(self._charts, "checkout", version)
        flags = "--install", f"--kubeconfig={kubeconfig}"
        return "helm", "upgrade", *flags, "broker", str(self._charts)

    def _publish(self, version: str, crd_file: str) -> None:
        (self._charts / "templates/crd.yaml").unlink(missing_ok=True)
        chart = f"apiVersion: v2\nname: broker\nversion: {version}\n"
        files = {"Chart.yaml": chart, "templates/settings.yaml": _SETTINGS, crd_file: _CRD}
        self._commit(self._charts, files)
        self._git(self._charts, "tag", version)

    def _release(self, version: str) -> str:
        return _RELEASE.format(url=self._charts.as_uri(), version=version)

    def _commit(self, folder: Path, files: dict[str, str]) -> None:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        self._git(folder, "init", "--initial-branch=main")
        self._git(folder, "add", "--all")
        self._git(folder, "commit", "--message=Release")

    def _git(self, folder: Path, *words: str) -> None:
        author = "-c", "user.name=demo", "-c", "user.email=demo@localhost"
        self._require("git", "-C", str(folder), *author, *words)

    def _require(self, program: str, *words: str) -> None:
        result = self.run(program, *words)
        if result.returncode:
            raise UserError(f"{program} failed: {result.stderr.strip()}")
