"""Takes the launcher's id and torchrun's arguments, runs that once, and exits with the code that torchrun hides."""

import logging
import os
import signal
import sys
from collections.abc import Mapping
from typing import Any

from ttsstream.errors import TTSStreamError
from ttsstream_train.exits import (
    ABORTED,
    DONE,
    FAILED,
    RUN_AGAIN,
    WRONG_SETTINGS,
    exit_code_of_child,
    report_error,
    stop_after,
)
from ttsstream_train.launch import RESTARTS


def main() -> int:
    # Until torchrun has ranks to stop, SIGTERM and SIGINT end this process. The launcher answers SIGUSR1.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    stop_after(int(sys.argv[1]))
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    from ttsstream_train.ranks import rendezvous, wait_for_new_rendezvous

    for name in ("run", "elastic.multiprocessing.api", "elastic.agent.server.api"):
        logging.getLogger(f"torch.distributed.{name}").setLevel(logging.CRITICAL)  # they call every stop a failure
    flags = torchrun.parse_args(sys.argv[2:])
    try:
        with rendezvous():
            if flags.node_rank and int(os.environ.get(RESTARTS, 0)):
                wait_for_new_rendezvous(flags.master_addr, flags.master_port)
            torchrun.run(flags)
    except SignalException:
        return RUN_AGAIN
    except ChildFailedError as error:
        return _exit_code_of_ranks(error.failures, has_peers=not flags.standalone)
    except TTSStreamError as error:
        return report_error(error)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the outcome is settled
    return DONE


def _exit_code_of_ranks(failures: Mapping[int, Any], has_peers: bool) -> int:
    """Return the exit code of the first failure. After that torchrun kills the other ranks, and lists them too."""
    soon = min(failure.timestamp for failure in failures.values()) + 1  # in whole seconds
    codes = {
        exit_code_of_child(f"Rank {rank}", failure.exitcode, has_peers)
        for rank, failure in failures.items()
        if failure.exitcode > 0 or failure.timestamp <= soon
    }
    return next(code for code in (WRONG_SETTINGS, FAILED, ABORTED, RUN_AGAIN) if code in codes)  # causes before effects


if __name__ == "__main__":
    sys.exit(main())
