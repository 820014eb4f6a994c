"""Three images, built with no registry: the Dockerfile's, a stand-in for Argo CD, and a pause."""

import shutil
import ssl

from kube_discovery_proxy.sandbox import binaries
from tests.deploy.installs import IMAGE
from tests.support.clients import ROOT, run

CONTROLLER = "registry.example/argocd:test"
PAUSE = "registry.example/pause:test"
_BASE = "FROM scratch\nCOPY root /\nENV PIP_CERT=/ca.crt PIP_NO_CACHE_DIR=1"
_BUSYBOX = """FROM scratch
COPY busybox /bin/
RUN ["/bin/busybox", "--install", "-s", "/bin"]
ENV PATH=/bin
"""
_PAUSE = """CMD ["sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"]"""
# As Argo CD does, it reads its settings by KUBECONFIG, and sweeps by the in-cluster configuration.
_CONTROLLER = """FROM localhost/base
COPY kube-controller-manager kubectl /usr/bin/
USER 999
ENTRYPOINT ["sh", "-c", "kubectl get configmaps && exec kube-controller-manager \\
  --controllers=garbagecollector --leader-elect=false --secure-port=0"]"""


def build(work, release):
    """The paths of their archives. The base is this machine's Debian, with its Python."""
    work.mkdir()
    (work / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    storage = f"--root={work}/store", f"--runroot={work}/run", "--storage-driver=vfs"

    def buildah(verb, *args):
        policy = f"--signature-policy={work}/policy.json"
        run(
            "unshare",
            "-m",
            "buildah",
            *storage,
            verb,
            policy,
            *args,
            env={"BUILDAH_ISOLATION": "chroot"},
        )

    context = work / "context"
    context.mkdir()
    sources = run("apt-get", "indextargets", "--format", "$(RELEASE) $(REPO_URI)").stdout
    suite, mirror = min(line.split() for line in sources.splitlines())
    packages = "--include=python3,python3-venv,python3-pip"
    run("debootstrap", "--variant=minbase", packages, suite, context / "root", mirror)
    shutil.copy(ssl.get_default_verify_paths().cafile, context / "root/ca.crt")
    shutil.copy(shutil.which("busybox"), context)
    for program in ("kube-controller-manager", "kubectl"):
        shutil.copy(binaries.kubernetes(program, release), context)
    for name, text in {
        "base": _BASE,
        PAUSE: _BUSYBOX + _PAUSE,
        CONTROLLER: _CONTROLLER,
    }.items():
        (context / "Dockerfile").write_text(text)
        buildah("bud", "--pull-never", "-t", name, context)
    buildah("bud", "--pull-never", "--build-arg=BASE=localhost/base", "-t", IMAGE, ROOT)
    for number, name in enumerate((IMAGE, CONTROLLER, PAUSE)):
        buildah("push", name, f"docker-archive:{work}/{number}.tar:{name}")
    return sorted(work.glob("*.tar"))
