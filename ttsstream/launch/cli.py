"""The `ttsstream-launch` command."""

import os
from typing import Annotated

import typer
from typer import Argument, Option

from ttsstream.cli.console import command_line, reporting_errors
from ttsstream.errors import SettingsError
from ttsstream.launch.node import launch

app = command_line()


@app.command(context_settings={"allow_interspersed_args": False})  # all that follows SCRIPT is the script's
@reporting_errors
def main(
    script: Annotated[str, Argument(metavar="SCRIPT", help="The Python file that each rank runs.")],
    arguments: Annotated[list[str] | None, Argument(metavar="ARGS", help="The script's own arguments.")] = None,
    processes: Annotated[
        int | None, Option(envvar="NUM_GPUS", metavar="N", min=1, help="The ranks on this node. Default: 1.")
    ] = None,
    module: Annotated[bool, Option("--module", "-m", help="Take SCRIPT for a module, as python -m does.")] = False,
) -> None:
    """Run your training script under torchrun, and exit with a code that Kubernetes and Slurm can go by.

    For example: ttsstream-launch --processes 8 train.py --epochs 10

    The exit code is the script's own, where torchrun would give 1. A SettingsError of ttsstream gives 2, which means
    that running it again will not help. SIGTERM, SIGUSR1 or Ctrl-C sends SIGTERM to the ranks, waits for them to save,
    and gives 75, which means "run again". So does the loss of another node.

    Several nodes meet by torchrun's variables PET_NNODES, PET_NODE_RANK, PET_MASTER_ADDR and PET_MASTER_PORT.

    With TTSSTREAM_RESTARTS=N, a node that had no signal itself starts its ranks again instead of exiting with 75. It
    does so up to N times without a change in OUTPUT_DIR/checkpoints. If a rank is then aborted or cut off once more,
    that counts as a crash, and gives 1.

    TTSSTREAM_FINISHED_MARK is the URL of a file that all nodes can reach, with another name for each job. The first
    node writes it when the run is finished. A node that starts after that exits with 0, and waits for no peers.
    """
    if not module and not os.path.isfile(script):
        raise SettingsError(f"There is no file {script} in {os.getcwd()}. Give the path of your training script.")
    if script.endswith(".sh"):
        raise SettingsError(f"{script} is no Python script. Call ttsstream-launch inside it, in place of torchrun.")
    command = ["-m", script] if module else [os.path.abspath(script)]
    raise typer.Exit(launch([*command, *(arguments or ())], processes, os.environ.get("OUTPUT_DIR")))
