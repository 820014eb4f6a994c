"""`make bench`, or `make bench ARGS="idle watches"` for some of it. Linux only."""

import os
import platform
import sys

from kube_discovery_proxy.runtime import loop
from tests.benchmark import discovery, memory, relay, table

PARTS = [relay.small_requests, relay.large_list, relay.watches, relay.churn]
PARTS += [discovery.many_crds, discovery.hanging_version]
PARTS += [memory.idle, memory.flood, memory.applications]

parts = {part.__name__: part for part in PARTS}
if unknown := set(sys.argv[1:]) - set(parts):
    sys.exit(f"no part {', '.join(unknown)}; choose from {', '.join(parts)}")
for name in [name for name in os.environ if name.startswith("KUBE")]:
    del os.environ[name]
loop.raise_open_file_limit()
print(f"{os.cpu_count()} cores, Python {platform.python_version()}, Kubernetes {relay.RELEASE}\n")
print(table.HEAD)
for name in sys.argv[1:] or parts:
    loop.run(parts[name]())
