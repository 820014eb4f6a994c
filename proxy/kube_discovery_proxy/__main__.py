from kube_discovery_proxy.commands.cli import main

main()
