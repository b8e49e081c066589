"""Processes that stand in for a cluster's nodes."""

import os
import subprocess
import time
from contextlib import suppress

import psutil

from tests.helpers import BIN


def outside():
    """What the image would bring, and what keeps the process on this machine's CPU and loopback."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "NUMBA", "AWS_"))}
    del kept["AWS_ACCESS_KEY_ID"], kept["AWS_SECRET_ACCESS_KEY"]
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    return kept | {"PATH": path, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "DEVICE_TYPE": "cpu"}


def scripted_ranks(folder, script):
    """Return the variables under which each rank runs this Python, with its `rank`, before the trainer."""
    folder.mkdir()
    lines = ["import os, signal, time", "if 'LOCAL_RANK' in os.environ:", "rank = int(os.environ['RANK'])"]
    (folder / "sitecustomize.py").write_text(lines[0] + "\n" + "\n    ".join([*lines[1:], *script.splitlines()]))
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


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
