"""How a run ends, for a scheduler to act on."""

import signal

from ttsstream.cli.console import say
from ttsstream.errors import SettingsError, TTSStreamError, message_of
from ttsstream_train.signals import STOP_SIGNALS

DONE, FAILED, WRONG_SETTINGS = 0, 1, 2
RUN_AGAIN = 75  # EX_TEMPFAIL in sysexits.h
ABORTED = 134  # a crash or a lost peer; the launcher decides which, so no scheduler sees it


class InterruptedRunError(TTSStreamError):
    """A signal or a lost peer ended a sound run."""


def exit_code(error: BaseException) -> int:
    if isinstance(error, InterruptedRunError):
        return RUN_AGAIN
    return WRONG_SETTINGS if isinstance(error, SettingsError) else FAILED


def report_error(error: TTSStreamError) -> int:
    """Say what happened, and return its exit code."""
    code = exit_code(error)
    say(f"{error} Run the same command again to resume." if code == RUN_AGAIN else f"error: {message_of(error)}")
    return code


def exit_code_of_child(process: str, code: int, has_peers: bool) -> int:
    """Return what a child's failure means for the run. A negative `code` is a signal."""
    if code in (WRONG_SETTINGS, RUN_AGAIN):
        return code
    if code >= 0:
        return FAILED
    if -code in STOP_SIGNALS:  # before it could listen, or after
        return RUN_AGAIN
    hint = " That mostly means that memory ran out." if -code == signal.SIGKILL else ""
    say(f"error: {process} was ended by {signal.Signals(-code).name}.{hint}")
    return ABORTED if has_peers and -code == signal.SIGABRT else FAILED  # NCCL aborts a rank whose peer is gone
