"""A reverse proxy that filters Kubernetes discovery and flags calls to removed APIs.

A request goes one way, and `serve.handler` shows all of it:

    come in        serve.front, by HTTP/2 or HTTP/1.1; serve.remote.port for a remote cluster
    authenticate   serve.identity
    classify       traffic.request
    deny           serve.denial, by traffic.flagging and policy.verdicts
    guard          serve.prune_guard, for a delete of Argo CD's
    filter         serve.filtering with policy.filtered, for /api and /apis
    or relay       serve.relay, or serve.tunnel for exec and port-forward; serve.conversion may
                   turn a list of Argo CD's to another version
    record         serve.recorder, into the log, serve.metrics and traffic.report

Each package imports only those below it. The proxy is one wing, the commands that find and
repair are the other, and neither imports the other.

    commands              flags and output
    serve, sandbox        the proxy, and a throwaway real apiserver for the demo and the tests
    check, fix, migrate   plan and scan, with one file for each source; the two that repair
    traffic               a request, its flag, the report, audit logs
    policy                the policy file, verdicts, filtered discovery
    gitops                applications, destinations, cluster Secrets
    convert               one registry of converters, Kubernetes' and vendors' alike
    manifests             text, the objects in it, edits to it, and rendering
    kube                  credentials, transport, list and watch
    apis                  names, releases, the tables, and whether an API is removed
    runtime, telemetry    the event loop, HTTP, workarounds for libraries, and the log

docs/configuration.md defines the words sweep, target and twin.
"""

NAME = "kube-discovery-proxy"
__version__ = "0.4.0"
