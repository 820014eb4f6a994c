"""`make bench`, or `make bench ARGS="idle watches"` for some of it. Linux only."""

import os
import platform
import sys
import sysconfig

from kube_discovery_proxy.system import loop
from tests.benchmark import (
    argo,
    discovery,
    finding,
    fleet,
    guard,
    http1,
    http2,
    memory,
    rendering,
    routes,
    table,
)

PARTS = [http2.small_requests, http2.large_list, http2.watches, http2.churn]
PARTS += [http1.http1_requests, http1.http1_list, http1.http1_watches]
PARTS += [discovery.many_crds, discovery.hanging_version]
PARTS += [memory.idle, memory.flood, memory.applications, fleet.fleet, fleet.cold_start]
PARTS += [
    finding.scan,
    finding.audit_log,
    finding.releases,
    finding.awkward_inputs,
    finding.migrate,
    finding.new_crds,
    finding.fix_growth,
]
PARTS += [fleet.secrets, argo.argo_start, argo.argo_start_with_new_crds, argo.hanging_webhook]
PARTS += [rendering.charts, rendering.growth, rendering.pull_request, rendering.whole_fleet]
PARTS += [guard.pruning, guard.saving_counts]

parts = {part.__name__: part for part in PARTS}
if unknown := set(sys.argv[1:]) - set(parts):
    sys.exit(f"no part {', '.join(unknown)}; choose from {', '.join(parts)}")
for name in [name for name in os.environ if name.startswith("KUBE")]:
    del os.environ[name]
loop.raise_open_file_limit()
is_optimised = "--enable-optimizations" in (sysconfig.get_config_var("CONFIG_ARGS") or "")
build = f"{platform.python_compiler()}, {'with' if is_optimised else 'WITHOUT'} optimisations"
print(f"{os.cpu_count()} cores, Kubernetes {routes.RELEASE}")
print(f"Python {platform.python_version()} ({build}). The image has an optimised 3.13.\n")
print(table.HEAD)
for name in sys.argv[1:] or parts:
    loop.run(parts[name]())
