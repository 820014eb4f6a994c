"""A reverse proxy that filters Kubernetes discovery and flags calls to removed APIs.

A request goes one way, and `server.handler` shows all of it:

    come in        server.front, by HTTP/2 or HTTP/1.1; remote.port for a remote cluster
    authenticate   server.identity
    classify       core.traffic.request
    decide         core.traffic.flagging, by core.policy.verdicts and the tables of core.lifecycle
    filter         server.filtering with core.discovery, for /api and /apis
    or relay       server.relay, or server.tunnel for exec and port-forward; server.conversion may
                   turn a list of Argo CD's to another version
    record         server.recorder, into telemetry and core.traffic.report

Each layer imports only those below it:

    commands       flags and output: serve, run, plan, scan, fix, migrate, report, init, demo
    mend           rewriting files, templates, CRDs' objects and Helm's records
    sandbox        a throwaway real apiserver, for the demo and the tests
    remote         Argo CD's cluster Secrets, the changed view of them, and CONNECT
    server         the listeners, and what they do with a request
    cluster        one cluster's state, and the supervised loops that keep it current
    sources        where uses of APIs are found: applications, releases, charts, files, audit logs
    upstream       transport to an apiserver
    credentials    kubeconfigs, plugins, OIDC, the service account
    telemetry      logs and metrics
    runtime        the event loop, HTTP/2, and every unpromised use of a library
    core           values in, values out; no I/O

docs/configuration.md defines the words sweep, target and twin.
"""

import sys

from kube_discovery_proxy.released import OldNames

NAME = "kube-discovery-proxy"
__version__ = "0.4.0"

sys.meta_path.append(OldNames())
