"""Runs a rendered container as a local process, with the arguments and the environment that a kubelet would give it."""

import base64
import os
import re
import subprocess
import time
from contextlib import suppress

import psutil

from tests.helpers import BIN

INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"


def outside():
    """What the image would bring, and what keeps the process on this machine's CPU and loopback."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "NUMBA", "AWS_"))}
    del kept["AWS_ACCESS_KEY_ID"], kept["AWS_SECRET_ACCESS_KEY"]
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    return kept | {"PATH": path, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}


class Node(subprocess.Popen):
    """A process whose output goes to a file, and that takes all its descendants along."""

    def __init__(self, command, environment, log, **options):
        self.log = log
        with log.open("w") as file:
            super().__init__(command, env=environment, stdout=file, stderr=file, **options)

    def wait_until_it_says(self, text):
        deadline = time.monotonic() + 240
        while text not in self.log.read_text():
            assert self.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)

    def ends_with(self, code):
        assert self.wait(240) == code, self.log.read_text()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()
        return self.log.read_text()

    def vanish(self):
        if self.poll() is None:
            for process in [psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.wait()


def container_of(objects, pod, index, folder, local):
    """Return its command and its environment. `local` replaces the cluster's names; other mounts go under `folder`."""
    sources = {(each["kind"], each["metadata"]["name"]): each.get("data") for each in objects}
    [container], environment = pod["containers"], {}
    local = {mount["mountPath"]: folder / mount["name"] for mount in container["volumeMounts"]} | local

    def localized(text):
        return re.sub(rf"(?<![^ ])({'|'.join(map(re.escape, local))})\b", lambda name: str(local[name[0]]), text)

    def expanded(text):
        return re.sub(r"\$\$|\$\((\w+)\)", lambda m: environment.get(m[1], m[0]) if m[1] else "$", localized(text))

    for source in container["envFrom"]:
        if "secretRef" in source:
            secret = sources["Secret", source["secretRef"]["name"]]
            environment |= {name: base64.b64decode(value).decode() for name, value in secret.items()}
        else:
            settings = sources["ConfigMap", source["configMapRef"]["name"]]
            environment |= {name: localized(value) for name, value in settings.items()}
    for variable in container["env"]:
        field = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
        environment[variable["name"]] = {INDEX: str(index)}[field] if field else expanded(variable["value"])
    command = [expanded(argument) for argument in container["args"]]
    return command, outside() | environment | {"JOB_COMPLETION_INDEX": str(index)}
