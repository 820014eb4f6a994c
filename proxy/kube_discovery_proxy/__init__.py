"""A reverse proxy that filters Kubernetes discovery and flags calls to removed APIs.

A request goes one way, and `server.handler` shows all of it:

    authenticate   server.identity
    classify       core.request
    decide         core.flags, by the verdicts of core.verdicts and the table of core.lifecycle
    filter         server.discovery with core.discovery, for /api and /apis
    or relay       server.relay, or server.tunnel for exec and port-forward
    record         telemetry.logs, telemetry.metrics, core.report

Each layer imports only those below it:

    commands       serve, run, plan, report, init, demo
    sandbox        a throwaway real apiserver, for the demo and the tests
    server         the listeners, and what they do with a request
    upstream       the apiserver: how to reach it, and all that is known of it (upstream.cluster)
    telemetry      logs and metrics
    core           values in, values out; no I/O
"""

import sys

from kube_discovery_proxy.released import OldNames

NAME = "kube-discovery-proxy"
__version__ = "0.1.0"

sys.meta_path.append(OldNames())
