"""The `ttsstream-train` command."""

import inspect
import os
import sys
from typing import Any

import typer

from ttsstream import StopSignal
from ttsstream.cli.console import command_line, print_warnings
from ttsstream.errors import TTSStreamError
from ttsstream.launch.exits import exit_code, report_error
from ttsstream.launch.node import launch
from ttsstream.runs.signals import stop_after
from ttsstream_train.settings import Settings


def main(**flags: Any) -> None:
    """Train FastPitch on a ttsstream dataset. Run the same command again to resume.

    A flag wins over its variable. The variables of NVIDIA's FastPitch scripts mean the same here, and a switch's is
    true or false.

    Exit codes: 0 finished; 1 bad data, a store or a device that failed, a loss that is not finite, or a crash; 2 a
    wrong setting, so that running it again will not help; 75 a signal, or a peer that was lost or never came.

    With --processes or PET_NNODES it starts its ranks as ttsstream-launch does, and reads that command's variables.
    """
    print_warnings()
    with StopSignal() as stop:  # outside the report, since torchrun signals all ranks when one has failed
        try:
            settings = Settings(**flags)
            if "LOCAL_RANK" not in os.environ and (settings.processes or "PET_NNODES" in os.environ):
                raise typer.Exit(launch(["-m", "ttsstream_train", *sys.argv[1:]], settings.processes, settings.output))
            if "TORCHELASTIC_RUN_ID" in os.environ:  # a torchrun of the user's own may be killed too
                stop_after(os.getppid())
            from ttsstream_train.trainer import train

            train(settings, stop)
        except TTSStreamError as error:
            speaks = os.environ.get("LOCAL_RANK", "0") == "0"  # the node's other ranks have the same to say
            raise typer.Exit(report_error(error) if speaks else exit_code(error)) from None


# The flags are the fields of Settings.
main.__signature__ = inspect.signature(Settings)  # type: ignore[attr-defined]
main.__annotations__ = Settings.__annotations__
app = command_line()
app.command()(main)
