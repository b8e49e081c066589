"""The `ttsstream-train` command."""

import inspect
import os
from typing import Any

import typer

from ttsstream.cli.console import command_line
from ttsstream.errors import TTSStreamError
from ttsstream_train.exits import exit_code, report_error, stop_after, stop_request
from ttsstream_train.settings import Settings


def main(**flags: Any) -> None:
    """Train FastPitch on a ttsstream dataset. Run the same command again to resume.

    A flag wins over its variable. The variables of NVIDIA's FastPitch scripts mean the same here, and a switch's is
    true or false.

    Exit codes: 0 finished; 1 bad data, a store or a device that failed, a loss that is not finite, or a crash; 2 a
    wrong setting, so that running it again will not help; 75 a signal, or a peer that was lost or never came.

    With TTSSTREAM_RESTARTS=N, a node that had no signal itself starts its ranks again instead of exiting with 75, up to
    N times without a new checkpoint. If a rank is then aborted once more, that counts as a crash. Nodes must meet at
    PET_MASTER_ADDR for this.
    """
    with stop_request() as signalled:  # outside the report, since torchrun signals all ranks when one has failed
        try:
            settings = Settings(**flags)
            if "LOCAL_RANK" not in os.environ and (settings.processes or "PET_NNODES" in os.environ):
                from ttsstream_train.launch import launch

                raise typer.Exit(launch(settings, signalled))
            if "TORCHELASTIC_RUN_ID" in os.environ:
                stop_after(os.getppid())
            from ttsstream_train.trainer import train

            train(settings, signalled)
        except TTSStreamError as error:
            speaks = os.environ.get("LOCAL_RANK", "0") == "0"  # the node's other ranks have the same to say
            raise typer.Exit(report_error(error) if speaks else exit_code(error)) from None


# The flags are the fields of Settings.
main.__signature__ = inspect.signature(Settings)  # type: ignore[attr-defined]
main.__annotations__ = Settings.__annotations__
app = command_line()
app.command()(main)
