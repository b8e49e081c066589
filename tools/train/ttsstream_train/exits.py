"""How a run ends, for a scheduler to act on."""

from ttsstream.errors import SettingsError, TTSStreamError

DONE, FAILED, WRONG_SETTINGS = 0, 1, 2
RUN_AGAIN = 75  # EX_TEMPFAIL in sysexits.h


class InterruptedRunError(TTSStreamError):
    """A signal or a lost peer ended a sound run."""


def exit_code(error: BaseException) -> int:
    if isinstance(error, InterruptedRunError):
        return RUN_AGAIN
    return WRONG_SETTINGS if isinstance(error, SettingsError) else FAILED
