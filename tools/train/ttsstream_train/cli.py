"""The `ttsstream-train` command."""

import inspect
import os
import sys
from typing import Any

import typer

from ttsstream import StopSignal
from ttsstream.cli.app import command_line
from ttsstream.cli.console import print_warnings
from ttsstream.errors import TTSStreamError
from ttsstream.launch.exits import exit_code, report_error
from ttsstream.launch.node import launch
from ttsstream.runs.signals import stop_after
from ttsstream_train.settings import Settings


def main(**flags: Any) -> None:
    """Train a FastPitch model on a ttsstream dataset.

    Examples:
        # Try a tiny model for 20 steps. This works on a CPU.
        ttsstream-train --data data/multi --output runs/tiny --model tiny --steps 20
        # Train the full model on eight GPUs. Run the same command again to resume.
        ttsstream-train --data data/multi --output runs/full --processes 8

    You can set each option with its environment variable instead. If both are given, the option wins. The variable of a
    switch, such as AMP, takes true or false. The variables of NVIDIA's FastPitch scripts have the same meaning here.

    The exit code is 0 when the run has finished. It is 1 after bad data, a failure of the store or the device, a loss
    that is not finite, or a crash. It is 2 for a wrong setting, so running the command again will not help. It is 75
    after a signal, or when another node was lost or never came. Run the command again then.

    With --processes or PET_NNODES, the command starts its ranks as ttsstream-launch does, and it reads the environment
    variables of ttsstream-launch too.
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
app.command("ttsstream-train")(main)
