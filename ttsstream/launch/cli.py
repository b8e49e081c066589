"""The `ttsstream-launch` command."""

import os
from typing import Annotated

import typer
from typer import Argument, Option

from ttsstream.cli.app import command_line
from ttsstream.cli.console import reporting_errors
from ttsstream.errors import SettingsError
from ttsstream.launch.node import launch

app = command_line()


# Everything that follows SCRIPT goes to the script.
@app.command("ttsstream-launch", context_settings={"allow_interspersed_args": False})
@reporting_errors
def main(
    script: Annotated[str, Argument(metavar="SCRIPT", help="The Python file that each rank runs.")],
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="[ARGS]...",
            help="The arguments for the script. Everything after SCRIPT goes to the script, even --help and --version.",
        ),
    ] = None,
    processes: Annotated[
        int | None,
        Option(
            envvar="NUM_GPUS",
            min=1,
            metavar="N",
            help="Start N ranks on this node, usually one for each GPU. The default is 1.",
        ),
    ] = None,
    module: Annotated[bool, Option("--module", "-m", help="Run SCRIPT as a module, as python -m does.")] = False,
) -> None:
    """Run your training script under torchrun, with exit codes that Kubernetes and Slurm can act on.

    Examples:
        # Run your script train.py on two GPUs.
        ttsstream-launch --processes 2 train.py --epochs 10
        # Run a module, here the trainer that comes with ttsstream.
        ttsstream-launch -m ttsstream_train --data data/multi --output runs/launched --model tiny --steps 20

    If the script fails, the command exits with the script's own exit code, where torchrun would always give 1. If the
    script raises a SettingsError of ttsstream, the exit code is 2, which means that running it again will not help.

    On SIGTERM, SIGUSR1 or Ctrl-C, the command sends SIGTERM to the ranks and waits for them to save. It then exits with
    75, which means "run this again". It does the same when another node is lost.

    To train on several nodes, set torchrun's environment variables PET_NNODES, PET_NODE_RANK, PET_MASTER_ADDR and
    PET_MASTER_PORT.

    Set TTSSTREAM_RESTARTS=N to make a node start its ranks again instead of exiting with 75. A node that got a signal
    itself still exits with 75. A new file in OUTPUT_DIR/checkpoints resets the count of restarts. After N restarts
    without a new checkpoint, the next abort or lost connection counts as a crash, and the exit code is 1.

    Set TTSSTREAM_FINISHED_MARK to the URL of a file that all nodes can reach, and use a different name for each job.
    The first node writes that file when the run has finished. A node that starts later then exits with 0, and does not
    wait for the other nodes.
    """
    if not module and not os.path.isfile(script):
        raise SettingsError(f"There is no file {script} in {os.getcwd()}. Give the path of your training script.")
    if script.endswith(".sh"):
        raise SettingsError(f"{script} is no Python script. Call ttsstream-launch inside it, in place of torchrun.")
    command = ["-m", script] if module else [os.path.abspath(script)]
    raise typer.Exit(launch([*command, *(arguments or ())], processes, os.environ.get("OUTPUT_DIR")))
