"""The programs from conda-forge, and Kubernetes' real API server and Job controller on loopback."""

import json
import os
import shutil
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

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


def until(condition, explain=str):
    """Return its first true value."""
    deadline = time.monotonic() + 240
    while not (value := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.1)
    return value


class Api:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f"https://127.0.0.1:{port}"

    def kubectl(self, *arguments, **options):
        access = f"--kubeconfig={self.folder / 'kubeconfig'}", f"--cache-dir={self.folder / 'cache'}"
        return kubectl(*access, *arguments, **options)

    def __call__(self, path, method="GET", body=None):
        """A request, without the start of a kubectl."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": "Bearer test-token", "Content-Type": kind}
        trust = ssl.create_default_context(cafile=self.folder / "apiserver.crt")
        request = Request(self.url + path, body and json.dumps(body).encode(), headers, method=method)
        with build_opener(ProxyHandler({}), HTTPSHandler(context=trust)).open(request, timeout=60) as answer:
            return json.load(answer)


@contextmanager
def control_plane(folder):
    client, peer, port = free_ports(3)
    client, peer, api = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}", Api(folder, port)
    (folder / "tokens").write_text("test-token,tester,1,system:masters\n")
    access = {
        "clusters": [{"name": "test", "cluster": {"server": api.url, "certificate-authority": "apiserver.crt"}}],
        "users": [{"name": "test", "user": {"token": "test-token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(access | {"current-context": "test"}))
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True, capture_output=True)
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))

        def start(name, flags):
            server = subprocess.Popen([program(name), *flags.split()], stdout=log, stderr=log, cwd=folder)
            stack.callback(stack.enter_context(server).kill)
            return server

        start(
            "etcd",
            f"--data-dir=etcd --unsafe-no-fsync --listen-client-urls={client} --advertise-client-urls={client} "
            f"--listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}",
        )
        server = start(
            "kube-apiserver",
            f"--etcd-servers={client} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
            f"--secure-port={port} --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens "
            "--service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer=test "
            "--service-cluster-ip-range=10.0.0.0/24 --default-unreachable-toleration-seconds=1 "
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )
        deadline = time.monotonic() + 90
        while api.kubectl("get", "--raw=/readyz").returncode:
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.3)
        start(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --flex-volume-plugin-dir=. "
            "--node-monitor-grace-period=24h --controllers=job-controller,garbage-collector-controller,"
            "node-lifecycle-controller,taint-eviction-controller,pod-garbage-collector-controller",
        )
        yield api


def copy_own_trainer(folder):
    """Put the example beside a clone, as the manual has it, and return the example's folder."""
    shutil.copytree(ROOT / "k8s", folder / "ttsstream/k8s")
    return shutil.copytree(ROOT / "examples/own_trainer", folder / "own_trainer")
