"""Runs the user's script as `python SCRIPT` or `python -m MODULE` would, and gives its errors their exit codes.

It imports neither torch nor NumPy, because a script may set their variables first.
"""

import os
import runpy
import sys
import traceback
from importlib.util import find_spec

from ttsstream.cli.console import say
from ttsstream.errors import SettingsError
from ttsstream.launch.exits import DONE, LOST_PEER, WRONG_SETTINGS, InterruptedRunError
from ttsstream.launch.peers import noticing_lost_peers
from ttsstream.runs.signals import stop_after


def main() -> int:
    stop_after(os.getppid())
    try:
        with noticing_lost_peers():
            _run(sys.argv[1:])
    except InterruptedRunError as error:
        say(str(error))
        return LOST_PEER
    except SettingsError:
        traceback.print_exc()
        return WRONG_SETTINGS
    return DONE


def _run(command: list[str]) -> None:
    if command[0] == "-m":
        sys.argv = command[1:]
        if not find_spec(command[1].partition(".")[0]):
            raise SettingsError(f"There is no module {command[1]}. Install it, or start in the folder that holds it.")
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = command
        sys.path[0] = os.path.dirname(os.path.realpath(command[0]))  # so that it finds the modules beside it
        runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    sys.exit(main())
