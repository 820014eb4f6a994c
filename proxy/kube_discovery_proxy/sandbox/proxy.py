"""`serve` as a process of its own, started as a user would start it."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kube_discovery_proxy.sandbox.process import Process


class ProxyProcess(Process):
    def __init__(
        self, directory: Path, *flags: object, env: Mapping[str, str] | None = None
    ) -> None:
        directory.mkdir(exist_ok=True)
        self.kubeconfig = directory / "kubeconfig"
        command = [sys.executable, "-m", "kube_discovery_proxy", "serve", "--log-format=json"]
        command += ["--port=0", "--metrics-port=0", f"--state-dir={directory / 'state'}"]
        command += [f"--write-kubeconfig={self.kubeconfig}"]
        super().__init__([*command, *flags], directory / "proxy.log", env)
        try:
            serving = self.wait_for(lambda: self.events("serving"))[0]
        except BaseException:
            self.kill()
            raise
        self.url: str = serving["url"]
        self.metrics_url: str = serving["metrics_url"]

    def events(self, name: str) -> list[dict[str, Any]]:
        lines = (line for line in self.output().split("\n")[:-1] if line.startswith("{"))
        return [event for event in map(json.loads, lines) if event["event"] == name]
