"""The `ttsstream-train` command."""

import inspect
import os
from typing import Any

import typer

from ttsstream.cli.console import command_line, say
from ttsstream.errors import TTSStreamError, message_of
from ttsstream_train.exits import RUN_AGAIN, exit_code
from ttsstream_train.settings import Settings
from ttsstream_train.signals import stop_request


def main(**flags: Any) -> None:
    """Train FastPitch on a ttsstream dataset. Run the same command again to resume.

    A flag wins over its variable. The variables of NVIDIA's FastPitch scripts mean the same here, and a switch's is
    true or false.

    Exit codes: 0 finished; 1 bad data, a store or a device that failed, a loss that is not finite, or a crash; 2 a
    wrong setting, so that running it again will not help; 75 a signal, or a peer that was lost or never came.
    """
    with stop_request() as signalled:  # outside the report, since torchrun signals all ranks when one has failed
        try:
            settings = Settings(**flags)
            if "LOCAL_RANK" not in os.environ and (settings.processes or "PET_NNODES" in os.environ):
                from ttsstream_train.launch import launch

                raise typer.Exit(launch(settings))
            from ttsstream_train.trainer import train

            train(settings, signalled)
        except TTSStreamError as error:
            code = exit_code(error)
            if os.environ.get("LOCAL_RANK", "0") == "0":  # the node's other ranks have the same to say
                say(
                    f"{error} Run the same command again to resume."
                    if code == RUN_AGAIN
                    else f"error: {message_of(error)}"
                )
            raise typer.Exit(code) from None


# The flags are the fields of Settings.
main.__signature__ = inspect.signature(Settings)  # type: ignore[attr-defined]
main.__annotations__ = Settings.__annotations__
app = command_line()
app.command()(main)
