"""Watches over this node's torchrun, and starts it again where that helps.

torchrun gets a process of its own, because it waits for its peers in C++, where no handler of a signal runs.
"""

import json
import os
import signal
import subprocess
import sys
import time

from ttsstream.cli.console import say
from ttsstream.errors import SettingsError, TTSStreamError, counted
from ttsstream.launch.exits import ABORTED, DONE, FAILED, LOST_PEER, exit_code_of_child
from ttsstream.launch.progress import FinishedMark, list_checkpoints
from ttsstream.runs.signals import RUN_AGAIN, has_received, listen

RESTARTS, FINISHED_MARK = "TTSSTREAM_RESTARTS", "TTSSTREAM_FINISHED_MARK"


def launch(command: list[str], processes: int | None, output: str | None) -> int:
    """Run torchrun until the run ends, and return the exit code.

    Args:
        command: What follows `python` in each rank's command: a script or `-m` and a module, and its arguments.
        processes: This node's ranks. torchrun reads its own PET_ variables for the rest.
        output: The run's folder. A new checkpoint there shows that restarts are worth their while.
    """
    node, has_peers = _place_among_nodes()
    restarts = _number(RESTARTS, 0, "how often the ranks may start again without a new checkpoint")
    listen()
    # Not even a second Ctrl-C ends this process before its ranks, which would go on writing to the run's folder.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))
    flags = [] if has_peers else ["--standalone", "--local-addr=127.0.0.1"]
    flags += [f"--nproc-per-node={processes}"] if processes else []
    mark = FinishedMark(os.environ[FINISHED_MARK]) if has_peers and os.environ.get(FINISHED_MARK) else None

    in_vain, saved = 0, None
    while True:
        if mark and mark.is_set():  # the peers have gone, and will not come again
            say("The run is finished already.")
            return DONE
        code = _run_agent(flags, command)
        if has_received() and code in (DONE, ABORTED, LOST_PEER):  # a script may answer a signal with 0
            return RUN_AGAIN
        if code == DONE and mark:
            code = DONE if mark.agree(is_first_node=node == 0) else RUN_AGAIN
        may_have_crashed = code in (ABORTED, LOST_PEER)
        if may_have_crashed and not has_peers:
            return FAILED
        if code != RUN_AGAIN and not may_have_crashed:
            return code
        if has_received() or not restarts:
            return RUN_AGAIN

        before, saved = saved, list_checkpoints(output)
        in_vain = in_vain + 1 if saved == before else 1
        if in_vain > restarts and may_have_crashed:
            raise TTSStreamError(
                f"A rank was aborted or cut off again after {counted(restarts, 'restart')} without a new checkpoint, "
                "so this counts as a crash and not as a lost peer. Look for the cause above."
            )
        if in_vain > restarts:
            return RUN_AGAIN
        say(f"Starting this node's ranks again ({in_vain} of {restarts}).")


def _run_agent(torchrun_flags: list[str], command: list[str]) -> int:
    arguments = json.dumps({"launcher": os.getpid(), "torchrun_flags": torchrun_flags, "command": command})
    # Out of a terminal's reach: each signal cuts torchrun's wait for its ranks short, and a third would abandon them.
    with subprocess.Popen([sys.executable, "-m", "ttsstream.launch.agent", arguments], start_new_session=True) as agent:
        try:
            while agent.poll() is None and not has_received():
                time.sleep(0.05)
        finally:
            agent.terminate()
    return exit_code_of_child("torchrun", agent.returncode)


def _place_among_nodes() -> tuple[int, bool]:
    """Return this node's number, and whether there are other nodes."""
    nodes, node = _number("PET_NNODES", 1, "the number of nodes"), _number("PET_NODE_RANK", 0, "this node's number")
    if node >= nodes:
        raise SettingsError(
            f"PET_NODE_RANK is {node}, but PET_NNODES is {nodes}, and nodes count from 0. On Kubernetes, set the "
            "number of nodes with `replicas` in your kustomization.yaml, and not with the Job's `completions`."
        )
    return node, nodes > 1


def _number(variable: str, least: int, purpose: str) -> int:
    text = os.environ.get(variable, str(least))
    if not text.isdecimal() or int(text) < least:
        raise SettingsError(f"{variable} is {text!r}. Set it to {purpose}.")
    return int(text)
