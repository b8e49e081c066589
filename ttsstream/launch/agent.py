"""Runs torchrun once, and exits with the code that torchrun hides. It takes the arguments of `main` as JSON."""

import json
import logging
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from ttsstream.errors import TTSStreamError
from ttsstream.launch.exits import (
    ABORTED,
    DONE,
    FAILED,
    LOST_PEER,
    WRONG_SETTINGS,
    exit_code_of_child,
    report_error,
)
from ttsstream.launch.peers import rendezvous
from ttsstream.runs.signals import RUN_AGAIN, STOP_SIGNALS, stop_after

CPP_LOG_LEVEL = "TORCH_CPP_LOG_LEVEL"


def main(launcher: int, torchrun_flags: list[str], command: list[str]) -> int:
    """Run `command`, which is what follows `python`, on this node's ranks. `launcher` is the parent's process id."""
    # Until torchrun has ranks to stop, SIGTERM and SIGINT end this process. The launcher answers SIGUSR1.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    stop_after(launcher)
    torchrun = _import_torchrun()
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    flags = torchrun.parse_args([*torchrun_flags, "--module", "ttsstream.launch.rank"])
    flags.training_script_args = [word.replace("$", "$$") for word in command]  # torchrun takes them for templates
    meets_at_master_address = not flags.standalone and flags.rdzv_backend == "static" and not flags.rdzv_endpoint
    try:
        with rendezvous():
            if meets_at_master_address:
                _run_among_peers(torchrun, flags)
            else:
                torchrun.run(flags)
    except SignalException:
        return RUN_AGAIN
    except ChildFailedError as error:
        return _exit_code_of_ranks(error.failures)
    except TTSStreamError as error:
        return report_error(error)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the outcome is settled
    return DONE


def _import_torchrun() -> Any:
    """Import torchrun, and silence its logs. They call every stop a failure, and give a lost peer a C++ traceback."""
    is_users_level = CPP_LOG_LEVEL in os.environ
    os.environ.setdefault(CPP_LOG_LEVEL, "ERROR")
    from torch.distributed import run as torchrun

    if not is_users_level:  # the ranks keep their warnings
        del os.environ[CPP_LOG_LEVEL]
    for name in ("run", "elastic.multiprocessing.api", "elastic.agent.server.api"):
        logging.getLogger(f"torch.distributed.{name}").setLevel(logging.CRITICAL)
    return torchrun


def _run_among_peers(torchrun: Any, flags: Namespace) -> None:
    from torch.distributed.elastic.agent.server.api import SimpleElasticAgent

    from ttsstream.launch.meeting import Meeting

    # torchrun's last barrier waits five minutes for a node that is gone, and then reports success. Ours replaces it.
    SimpleElasticAgent._exit_barrier = lambda self: None  # type: ignore[method-assign]  # noqa: SLF001
    meeting = Meeting(flags.master_addr, flags.master_port, flags.node_rank, int(flags.nnodes))
    with meeting.sending_heartbeats():
        torchrun.run(flags)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # no rank is left to stop
    meeting.finish_together()


def _exit_code_of_ranks(failures: Mapping[int, Any]) -> int:
    """Return the exit code of the first failure. After that torchrun kills the other ranks, and lists them too."""
    soon = min(failure.timestamp for failure in failures.values()) + 1  # in whole seconds
    codes = {
        exit_code_of_child(f"Rank {rank}", failure.exitcode)
        for rank, failure in failures.items()
        if failure.exitcode > 0 or (failure.timestamp <= soon and -failure.exitcode not in STOP_SIGNALS)
    }
    own_codes = sorted(codes - {WRONG_SETTINGS, FAILED, ABORTED, RUN_AGAIN, LOST_PEER})
    causes_before_effects = WRONG_SETTINGS, *own_codes, FAILED, ABORTED, RUN_AGAIN, LOST_PEER
    return next((code for code in causes_before_effects if code in codes), RUN_AGAIN)  # or only stop signals came


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
