"""A one-node cluster in namespaces of its own, which changes nothing outside them.

containerd and the kubelet run in a user namespace whose root is not the real one, so the kubelet
cannot set the machine's sysctls. This process joins only their network.
"""

import ctypes
import json
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox, kubeconfig_text
from kube_discovery_proxy.sandbox.process import Process
from kube_discovery_proxy.serve.listen.certificates import Authority, new_key
from tests.pod.images import PAUSE
from tests.support.clients import run

RELEASE = "1.34.3"
NODE = "node"
SERVICE_IP = "10.0.0.1"
NODE_IP = "10.1.0.1"
FIRST_UID = 200_000

_INSIDE = f"""
mount -t tmpfs tmpfs /run; mount --bind lib /var/lib; mount --bind log /var/log; hostname {NODE}
ip link set lo up; ip address add {SERVICE_IP}/32 dev lo; ip address add {NODE_IP}/32 dev lo
containerd --config containerd.toml &
until ctr version; do sleep 0.2; done
for image in *.tar; do ctr -n k8s.io images import $image; done
touch ready; until test -e kubeconfig; do sleep 0.2; done
exec ./kubelet --config kubelet.json --kubeconfig kubeconfig --node-ip {NODE_IP}
"""
_OUTSIDE = """
until grep -q . /proc/self/gid_map; do sleep 0.1; done; cd "$0"
exec setpriv --reuid 0 --regid 0 --clear-groups \\
  unshare -n -m -p -C -u -i -f --kill-child --mount-proc tini -- sh -ec "$1"
"""
_CONTAINERD = """version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/opt"
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
disable_hugetlb_controller = true
sandbox_image = "{pause}"
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{work}/cni"}}
"""
_ADDRESSES = {"type": "host-local", "subnet": "10.2.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
_CNI = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [{"type": "bridge", "isGateway": True, "ipam": _ADDRESSES}],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    **dict.fromkeys(
        ("cgroupsPerQOS", "failSwapOn", "makeIPTablesUtilChains", "localStorageCapacityIsolation"),
        False,
    ),
    "enforceNodeAllocatable": [],
    "resolvConf": "",
    "volumePluginDir": "/var/lib/plugins",
    # Only because the network is private.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}


class ControlPlane(Sandbox):
    def _run(self, program, *args):
        """Pods need their service account's token mounted."""
        return super()._run(program, *(arg for arg in args if "disable-admission" not in arg))


@contextmanager
def started(work, archives):
    """The control plane, and a function that runs a command on the node."""
    for folder in ("lib", "log", "cni"):
        (work / folder).mkdir()
    for file in (*archives, binaries.kubernetes("kubelet", RELEASE)):
        shutil.copy(file, work)
    (work / "containerd.toml").write_text(_CONTAINERD.format(pause=PAUSE, work=work))
    (work / "cni/pods.conflist").write_text(json.dumps(_CNI))
    (work / "kubelet.json").write_text(json.dumps(_KUBELET))
    authority = Authority.create(new_key())
    (work / "ca.crt").write_bytes(authority.pem)
    (work / "service.pem").write_bytes(authority.issue([SERVICE_IP]))
    run("chown", "-R", f"{FIRST_UID}:{FIRST_UID}", work)
    manager = binaries.kubernetes("kube-controller-manager", RELEASE)
    binaries.program("etcd", binaries.ETCD)  # while there is still a network to fetch it from

    with ExitStack() as stack:
        command = ["unshare", "-U", "--keep-caps", "sh", "-ec", _OUTSIDE, work, _INSIDE]
        node = stack.enter_context(Process(command, work / "node.log"))
        proc = Path(f"/proc/{node.popen.pid}")
        node.wait_for(lambda: not (proc / "uid_map").read_text())
        for name in ("uid_map", "gid_map"):
            (proc / name).write_text(f"0 {FIRST_UID} 65536")
        node.wait_for((work / "ready").exists)
        stack.enter_context(_in_network_of(proc))

        cluster = ControlPlane(
            RELEASE,
            "--bind-address=0.0.0.0",
            "--kubelet-preferred-address-types=InternalIP",
            f"--tls-sni-cert-key={work}/service.pem,{work}/service.pem:{SERVICE_IP}",
        )
        cluster.port = 443
        cluster.url = "https://127.0.0.1:443"
        stack.enter_context(cluster)
        flags = [f"--kubeconfig={cluster.kubeconfig()}", f"--root-ca-file={work}/ca.crt"]
        flags += ["--controllers=statefulset,serviceaccount,root-ca-cert-publisher"]
        flags += ["--leader-elect=false", "--secure-port=0"]
        stack.enter_context(Process([manager, *flags], work / "manager.log"))
        server = {"server": f"https://{SERVICE_IP}", "certificate-authority": f"{work}/ca.crt"}
        (work / "draft").write_text(kubeconfig_text(server, {"token": cluster.tokens["admin"]}))
        (work / "draft").rename(work / "kubeconfig")
        node.wait_for(lambda: " Ready" in cluster.kubectl("get", "nodes").stdout)

        first = (proc / f"task/{node.popen.pid}/children").read_text().strip()
        yield (
            cluster,
            lambda *args: run(
                "nsenter", "-t", first, "-U", "-n", "-m", "-p", "-C", "-u", "-i", *args
            ),
        )


@contextmanager
def _in_network_of(proc):
    def enter(namespace):
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

    with Path("/proc/self/ns/net").open() as own, (proc / "ns/net").open() as theirs:
        enter(theirs)
        try:
            yield
        finally:
            enter(own)
