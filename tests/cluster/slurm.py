"""A real Slurm on loopback, whose two nodes are this machine. It takes the system's Slurm and munge."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.cluster.tools import free_ports, until

PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
NODES = "127.0.0.1", "127.0.0.2"  # the script meets at the first one's name
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillOnBadExit=1
GresTypes=gpu
SelectType=select/cons_tres
NodeName={nodes[0]} NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=32 Gres=gpu:8
NodeName={nodes[1]} NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=32 Gres=gpu:8
PartitionName=all Nodes=ALL Default=YES
"""


@contextmanager
def running(folder):
    """Yield a function that runs one of its commands."""
    if not all(shutil.which(name, path=PATH) for name in ("slurmctld", "slurmd", "sbatch", "munged")):
        pytest.skip("Slurm is not installed; Debian has it in slurmctld, slurmd, slurm-client and munge")
    facts = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser(), "ports": free_ports(3)}
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, nodes=NODES, **facts))
    (folder / "gres.conf").write_text("".join(f"Name=gpu File={folder}/gpu{number}\n" for number in range(8)))
    for number in range(8):
        (folder / f"gpu{number}").symlink_to(os.devnull)  # it must be a device
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    own = {"SLURM_CONF": str(folder / "slurm.conf")}

    def command(*arguments, env=os.environ, **options):
        return subprocess.run(
            arguments, env={**env, **own}, capture_output=True, text=True, timeout=120, **options
        ).stdout

    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))

        def start(*arguments):
            server = subprocess.Popen(arguments, env=own | {"PATH": PATH}, stdout=log, stderr=log, cwd=folder)
            stack.callback(stack.enter_context(server).terminate)

        files = (f"--{flag}={folder}/{name}" for flag, name in [("socket", "munge.socket"), ("key-file", "key")])
        # Without --force it insists that every user can reach its socket.
        start(
            "munged", "--foreground", "--force", *files, f"--pid-file={folder}/munge.pid", f"--seed-file={folder}/seed"
        )
        until((folder / "munge.socket").exists, (folder / "log").read_text)
        start("slurmctld", "-D")
        for node in NODES:
            start("slurmd", "-D", "-N", node)
        until(lambda: command("sinfo", "--noheader", "--format=%D %t") == "2 idle\n", (folder / "log").read_text)
        yield command
