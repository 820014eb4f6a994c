"""Real client-go over HTTP/2, while proxies are killed and the apiserver restarts and sends GOAWAY.

kubectl is the writer. The garbage collector is the watcher: it deletes a dependent only if it has
had the events of that dependent and of its owner.
"""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sandbox.process import free_port
from kube_discovery_proxy.sandbox.proxy import ProxyProcess
from tests.support.clients import metric
from tests.support.manifests import config_map

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def test_no_write_is_stored_twice_and_no_event_is_lost(tmp_path):
    stop = threading.Event()

    def start():
        flags = f"--kubeconfig={cluster.kubeconfig('proxied')}", f"--port={port}"
        return ProxyProcess(tmp_path / "proxy", *flags)

    def kubectl(*args, items=()):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        cluster.kubectl(*args, stdin=text, kubeconfig=tmp_path / "proxy/kubeconfig", check=False)

    def stored(label):
        return json.loads(cluster.request("GET", f"{CONFIG_MAPS}?labelSelector={label}")[1])[
            "items"
        ]

    def write():
        """With generated names, so that a write that was repeated would be stored twice."""
        for batch in range(1000):
            if stop.is_set():
                return
            items = [
                config_map(None, f"{batch}-{n}", generateName="owner-", labels={"owner": "yes"})
                for n in range(20)
            ]
            kubectl("create", "--validate=false", "-f", "-", items=items)

    def progress():
        before = len(stored("owner"))
        collector.wait_for(lambda: len(stored("owner")) >= before + 30)

    port = free_port()
    with Sandbox("1.34.3", "--goaway-chance=0.02") as cluster, ThreadPoolExecutor() as threads:
        proxy = start()
        try:
            with cluster.garbage_collector(proxy.kubeconfig) as collector:
                writer = threads.submit(write)
                deleted = set()
                for fault in ("proxy", "apiserver", "proxy"):
                    progress()
                    owners = [each["metadata"] for each in stored("owner")][:20]
                    for owner in owners:
                        reference = {
                            "apiVersion": "v1",
                            "kind": "ConfigMap",
                            "name": owner["name"],
                            "uid": owner["uid"],
                        }
                        item = config_map(
                            f"of-{owner['name']}",
                            labels={"dependent": "yes"},
                            ownerReferences=[reference],
                        )
                        assert cluster.request("POST", CONFIG_MAPS, item)[0] == 201
                    if fault == "proxy":
                        proxy.kill()
                    for (
                        owner
                    ) in owners:  # while the collector cannot hear of it, or is about not to
                        deleted.add(owner["name"])
                        cluster.request("DELETE", f"{CONFIG_MAPS}/{owner['name']}")
                    if fault == "proxy":
                        proxy = start()
                    else:
                        cluster.stop()
                        cluster.start()
                progress()
                stop.set()
                writer.result()
                collector.wait_for(lambda: not stored("dependent"))
                assert metric(proxy, "open_watches") > 0
        finally:
            stop.set()
            proxy.kill()
        values = Counter(item["data"]["key"] for item in stored("owner"))
        creates = [
            e
            for e in cluster.audit("proxied")
            if e["verb"] == "create" and e["userAgent"].startswith("kubectl")
        ]
    assert max(values.values()) == 1
    assert sum(e["responseStatus"]["code"] == 201 for e in creates) <= len(values) + len(deleted)
