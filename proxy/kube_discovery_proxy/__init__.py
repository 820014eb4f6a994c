"""A reverse proxy that filters Kubernetes discovery, guards deletes, and flags removed APIs.

A request goes one way, and `serve.handler` shows all of it. Each step is a file of `serve.steps`.

    come in        serve.listen, by HTTP/2 or HTTP/1.1; serve.remote.port for a remote cluster
    classify       traffic.request
    authenticate   identity
    deny           denial, by traffic.flagging and policy.verdicts
    guard          prune_guard, by the rules of gitops.guard
    filter         filtering with policy.filtered, for /api and /apis
    or relay       relay, or tunnel for exec and port-forward; conversion may turn a list of
                   Argo CD's to another version
    record         recorder, into the log, serve.metrics and traffic.ledger

Each package imports only those below it. The proxy is one wing, the commands that find and
repair are the other, and neither imports the other.

    commands              flags and exit codes
    output                tables, Markdown, HTML and JSON, and the commands that they print
    sandbox               a throwaway real apiserver, for the demo and the tests
    serve, plan, scan     the proxy; the checks of a cluster, and those of files
    fix, migrate          the two that write
    inventory             what a cluster or a tree of files holds
    findings              findings, remedies and results, and the judgements that commands share
    rendering             what Argo CD or Flux would apply, and what a change touches
    traffic               a request, its flag, the report, audit logs
    policy                the policy file, verdicts, filtered discovery
    gitops                applications, destinations, cluster Secrets, the guard's rules
    convert               one registry of converters, Kubernetes' and vendors' alike
    schemas               what the apiserver would make of an object, and what an upgrade does
    manifests             text, the objects in it, and edits to it
    kube                  credentials, transport, and list, get, update and watch
    apis                  names, releases, the tables, and whether an API is removed
    wire, system          HTTP and sockets; tasks, files, signals, programs, YAML and the log

docs/configuration.md defines the words sweep, target and twin.
"""

NAME = "kube-discovery-proxy"
__version__ = "0.5.0"
