"""Runs the user's script as `python SCRIPT` or `python -m MODULE` would, and gives its errors their exit codes.

It imports neither torch nor NumPy, because a script may set their variables first.
"""

import os
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ttsstream.cli.console import say
from ttsstream.errors import SettingsError
from ttsstream.launch.exits import DONE, LOST_PEER, WRONG_SETTINGS, InterruptedRunError
from ttsstream.launch.peers import noticing_lost_peers
from ttsstream.runs.signals import RUN_AGAIN, has_received, shield_children, stop_after


def main() -> int:
    stop_after(os.getppid())
    shield_children()  # a script with a handler of its own needs its loader's workers too
    try:
        with noticing_lost_peers():
            _run(sys.argv[1:])
    except InterruptedRunError as error:
        traceback.print_exception(error.__context__)  # ranks that call different collectives end here too
        say(str(error))
        return LOST_PEER
    except SettingsError:
        traceback.print_exc()
        return WRONG_SETTINGS
    except SystemExit as end:
        if end.code:
            raise
    # A script may answer its StopSignal with `break`. Only rank 0 says so, or torchrun would cut its saving short.
    return RUN_AGAIN if has_received() and os.environ["RANK"] == "0" else DONE


def _run(command: list[str]) -> None:
    """Make the script `__main__` for good. runpy would undo that before the script's threads and exit hooks end."""
    script = sys.modules["__main__"] = ModuleType("__main__")
    if command[0] == "-m":
        code, arguments = _load_module(command[1], script), command[2:]
    else:
        code, arguments = compile(Path(command[0]).read_bytes(), command[0], "exec"), command[1:]
        sys.path[0] = os.path.dirname(os.path.realpath(command[0]))  # so that it finds the modules beside it
    script.__file__ = code.co_filename
    sys.argv = [code.co_filename, *arguments]
    exec(code, vars(script))


def _load_module(name: str, script: ModuleType) -> CodeType:
    """Return the code of a module or of a package's `__main__`, and tell `script` where it belongs."""
    spec: Any = find_spec(name.partition(".")[0]) and find_spec(name)
    if spec and spec.submodule_search_locations is not None:
        spec = find_spec(f"{name}.__main__")
    if not spec:
        raise SettingsError(f"There is no module {name} to run. Install it, or start in the folder that holds it.")
    script.__spec__, script.__package__ = spec, spec.parent
    code: CodeType = spec.loader.get_code(spec.name)
    return code


if __name__ == "__main__":
    sys.exit(main())
