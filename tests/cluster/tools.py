"""The programs from conda-forge, and a real Kubernetes API server on loopback. No kubelet ever runs."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from tests.helpers import ROOT


def program(name):
    path = shutil.which(name, path=ROOT / ".tools/cluster/bin")
    if path is None:
        reason = f"{name} is not installed; `make cluster-tools` installs it with micromamba, mamba or conda"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return path


def kubectl(*arguments, **options):
    command = [program("kubectl"), f"--kubeconfig={os.devnull}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def render(folder):
    done = kubectl("kustomize", folder)
    assert (done.returncode, done.stderr) == (0, "")
    return list(yaml.safe_load_all(done.stdout))


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def api_server(folder):
    """Yield a kubectl that talks to it."""
    client, peer, port = free_ports(3)
    client, peer = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    (folder / "tokens").write_text("test-token,tester,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True, capture_output=True)
    flags = {
        "etcd": f"--data-dir=etcd --unsafe-no-fsync --listen-client-urls={client} --advertise-client-urls={client} "
        f"--listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}",
        "kube-apiserver": f"--etcd-servers={client} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
        f"--secure-port={port} --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens "
        "--service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer=test "
        "--service-cluster-ip-range=10.0.0.0/24",
    }
    access = [f"--server=https://127.0.0.1:{port}", "--token=test-token", f"--cache-dir={folder / 'cache'}"]
    access += [f"--certificate-authority={folder / 'apiserver.crt'}"]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for name, arguments in flags.items():
            server = subprocess.Popen([program(name), *arguments.split()], stdout=log, stderr=log, cwd=folder)
            stack.callback(stack.enter_context(server).kill)
        deadline = time.monotonic() + 90
        while kubectl(*access, "get", "--raw=/readyz").returncode:
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.3)
        yield lambda *arguments, **options: kubectl(*access, *arguments, **options)
