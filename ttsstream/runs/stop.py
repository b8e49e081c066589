"""StopSignal: a scheduler's signal, which all ranks answer after the same step."""

import sys
from typing import NoReturn

from ttsstream.runs import signals


class StopSignal:
    """Turns SIGTERM, SIGUSR1 and Ctrl-C into a request to stop, on which all ranks agree.

    Kubernetes signals only the pod that it preempts. If that pod stopped alone, its peers would lose every step since
    the last checkpoint. So ask `requested()` after each step, save, and call `exit()`. Outside a launcher, a second
    Ctrl-C raises KeyboardInterrupt at once.

    Create the StopSignal in the main thread, after `init_process_group` and before the first batch. On GPUs, each rank
    must have called `torch.cuda.set_device`. In a `with` block, the earlier handlers come back at the block's end.

    While it listens, the workers of a `TTSLoader` outlive those signals, so that the last step gets its batches. So
    does any child that `multiprocessing` forks, until its parent ends it. A program that such a child starts has those
    signals blocked, so end it with `kill()` and not with `terminate()`.

    Example:
        >>> import signal
        >>> with StopSignal() as stop:
        ...     before = stop.requested()
        ...     signal.raise_signal(signal.SIGTERM)
        ...     before, stop.requested()
        (False, True)
    """

    def __init__(self) -> None:
        self._earlier_handlers = signals.listen()

    def __enter__(self) -> "StopSignal":
        return self

    def __exit__(self, *_: object) -> None:
        signals.stop_listening(self._earlier_handlers)

    def requested(self) -> bool:
        """Tell whether any rank has had a signal. All ranks must ask at the same places, and all get the same answer.

        It is one small all-reduce in the default process group. On an accelerator the host waits for it, as for
        `loss.item()`, so a loop with very short steps may ask only every few steps.
        """
        from ttsstream.runs.ranks import largest  # late, so that a script can listen while torch loads

        is_requested = bool(largest(int(signals.has_received())))
        if is_requested:
            signals.note_another_ranks_signal()
        return is_requested

    def exit(self) -> NoReturn:
        """Wait for all ranks, so that rank 0 can finish its checkpoint, and exit with 75, which means "run again"."""
        self.requested()  # a collective ends only when every rank has come
        sys.exit(signals.RUN_AGAIN)
