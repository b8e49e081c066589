"""Watches over this node's torchrun, and starts it again where that helps.

torchrun gets a process of its own, because it waits for its peers in C++, where no handler of a signal runs.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable

from ttsstream.cli.console import say
from ttsstream.errors import SettingsError, TTSStreamError
from ttsstream.storage.store import Store
from ttsstream_train.exits import ABORTED, DONE, RUN_AGAIN, exit_code_of_child, stopping_at_once
from ttsstream_train.folder import read_record
from ttsstream_train.settings import Settings

RESTARTS = "TTSSTREAM_RESTARTS"


def launch(settings: Settings, signalled: Callable[[], bool]) -> int:
    """Run torchrun until the run ends, and return the exit code.

    The ranks get this process's arguments and environment, and torchrun reads its own PET_ variables.
    """
    for number in (signal.SIGHUP, signal.SIGQUIT):  # so that this process waits for the ranks to save
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))
    has_peers = _number("PET_NNODES", 1, "the number of nodes") > 1
    restarts = _number(RESTARTS, 0, "how often the ranks may start again without a new checkpoint")
    flags = [] if has_peers else ["--standalone", "--local-addr=127.0.0.1"]
    flags += [f"--nproc-per-node={settings.processes}"] if settings.processes else []
    in_vain, saved = 0, None
    while True:
        if has_peers and settings.resume and _is_finished(settings):  # the peers have gone, and will not come again
            say(f"The run in {Store(settings.output).url} is finished already.")
            return DONE
        code = _torchrun([*flags, "--module", "--", "ttsstream_train", *sys.argv[1:]], signalled)
        if code not in (RUN_AGAIN, ABORTED):
            return code
        if signalled() or not restarts:
            return RUN_AGAIN
        before, saved = saved, _checkpoints(settings)
        in_vain = in_vain + 1 if saved == before else 1
        if in_vain > restarts and code == ABORTED:
            raise TTSStreamError(
                f"A rank was aborted again after {restarts} restarts without a new checkpoint, so this counts as a "
                "crash and not as a lost peer. Look for the cause above."
            )
        if in_vain > restarts:
            return RUN_AGAIN
        say(f"Starting this node's ranks again ({in_vain} of {restarts}).")


def _torchrun(arguments: list[str], signalled: Callable[[], bool]) -> int:
    command = [sys.executable, "-m", "ttsstream_train.agent", str(os.getpid()), *arguments]
    # Out of a terminal's reach: each signal cuts torchrun's wait for its ranks short, and a third would abandon them.
    with subprocess.Popen(command, start_new_session=True) as agent:
        try:
            while agent.poll() is None and not signalled():
                time.sleep(0.05)
        finally:
            agent.terminate()
    return (
        agent.returncode if agent.returncode >= 0 else exit_code_of_child("torchrun", agent.returncode, has_peers=False)
    )


def _number(variable: str, least: int, purpose: str) -> int:
    text = os.environ.get(variable, str(least))
    if not text.isdecimal() or int(text) < least:
        raise SettingsError(f"{variable} is {text!r}. Set it to {purpose}.")
    return int(text)


def _checkpoints(settings: Settings) -> set[str]:
    with stopping_at_once(_give_up):
        return {name for name in Store(settings.output).sizes("checkpoints") if name.endswith(".pt")}


def _is_finished(settings: Settings) -> bool:
    with stopping_at_once(_give_up):
        record = read_record(Store(settings.output))
    return record.get("exit_code") == DONE and settings.ends_at(record["step"], record["epoch"])


def _give_up(*_: object) -> None:
    """Answer a signal that comes while the store is down."""
    sys.exit(RUN_AGAIN)
