"""The exit codes that a scheduler goes by, and which error or signal gives which."""

import signal

from ttsstream.cli.console import say
from ttsstream.errors import SettingsError, TTSStreamError, message_of
from ttsstream.runs.signals import RUN_AGAIN, STOP_SIGNALS

DONE, FAILED, WRONG_SETTINGS = 0, 1, 2
# Each of these is a crash or a lost peer. The launcher decides which, so no scheduler sees them.
ABORTED = 134  # 128 + SIGABRT, with which NCCL ends a rank whose peer is gone
LOST_PEER = 141  # 128 + SIGPIPE: the script died of an error of a collective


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


def exit_code_of_child(process: str, code: int) -> int:
    """Return what the end of a child means for the run. A negative `code` is a signal."""
    if code >= 0:
        return code
    if -code in STOP_SIGNALS:  # before it could listen, or after
        return RUN_AGAIN
    hint = " That mostly means that memory ran out." if -code == signal.SIGKILL else ""
    say(f"error: {process} was ended by {signal.Signals(-code).name}.{hint}")
    return ABORTED if -code == signal.SIGABRT else FAILED
