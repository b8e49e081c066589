"""Starts this node's ranks with torchrun, and gives the exit code that torchrun hides."""

import logging
import os
import signal
import sys

from ttsstream.cli.console import say
from ttsstream.errors import SettingsError
from ttsstream.storage.store import Store
from ttsstream_train.exits import DONE, FAILED, RUN_AGAIN, WRONG_SETTINGS
from ttsstream_train.folder import read_record
from ttsstream_train.settings import Settings
from ttsstream_train.signals import STOP_SIGNALS


def launch(settings: Settings) -> int:
    """The ranks get this process's arguments and environment, and torchrun reads its own PET_ variables."""
    for number in (signal.SIGTERM, signal.SIGINT):  # until torchrun takes over
        signal.signal(number, lambda *_: sys.exit(RUN_AGAIN))
    signal.signal(signal.SIGUSR1, lambda *_: signal.raise_signal(signal.SIGTERM))
    nodes = os.environ.get("PET_NNODES", "1")
    if not nodes.isdecimal() or int(nodes) < 1:
        raise SettingsError(f"PET_NNODES is {nodes!r}. Set it to the number of nodes.")
    has_peers = int(nodes) > 1
    if has_peers and settings.resume and _is_finished(settings):  # the peers have gone, and will not be started again
        say(f"The run in {settings.output} is finished already.")
        return DONE

    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    from ttsstream_train.ranks import noticing_lost_peers

    for name in ("run", "elastic.multiprocessing.api", "elastic.agent.server.api"):
        logging.getLogger(f"torch.distributed.{name}").setLevel(logging.CRITICAL)  # they call every stop a failure
    flags = [] if has_peers else ["--standalone", "--local-addr=127.0.0.1"]
    flags += [f"--nproc-per-node={settings.processes}"] if settings.processes else []
    try:
        with noticing_lost_peers():
            torchrun.run(torchrun.parse_args([*flags, "--module", "--", "ttsstream_train", *sys.argv[1:]]))
    except SignalException:
        return RUN_AGAIN
    except ChildFailedError as error:
        codes = {_meaning(rank, failure.exitcode, has_peers) for rank, failure in error.failures.items()}
        return next(code for code in (WRONG_SETTINGS, FAILED, RUN_AGAIN) if code in codes)  # causes before effects
    return DONE


def _meaning(rank: int, code: int, has_peers: bool) -> int:
    if code in (WRONG_SETTINGS, RUN_AGAIN):
        return code
    if code >= 0:
        return FAILED
    if -code in STOP_SIGNALS:  # before it could listen, or after
        return RUN_AGAIN
    hint = " That mostly means that memory ran out." if -code == signal.SIGKILL else ""
    say(f"error: Rank {rank} was ended by {signal.Signals(-code).name}.{hint}")
    return RUN_AGAIN if has_peers and -code == signal.SIGABRT else FAILED  # NCCL aborts a rank whose peer is gone


def _is_finished(settings: Settings) -> bool:
    record = read_record(Store(settings.output))
    return record.get("exit_code") == DONE and settings.ends_at(record["step"], record["epoch"])
