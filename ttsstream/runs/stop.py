"""StopSignal: a scheduler's signal, which all ranks answer after the same step."""

import sys
from typing import NoReturn

from ttsstream.runs import signals


class StopSignal:
    """Catches SIGTERM, SIGUSR1 and Ctrl-C, so that all ranks can save a checkpoint and stop after the same step.

    A scheduler may signal only one rank. Kubernetes, for example, signals only the pod that it preempts. If that pod
    stopped alone, the run would lose every step since the last checkpoint. To avoid that, call `requested()` on every
    rank after each step. When it returns True, save a checkpoint and call `exit()`.

    Create the StopSignal in the main thread, after `init_process_group` and before the first batch. On GPUs, each rank
    must call `torch.cuda.set_device` first. If you use the StopSignal in a `with` block, the previous signal handlers
    are restored at the end of the block. In a script that no launcher started, a second Ctrl-C raises
    `KeyboardInterrupt` at once.

    While the StopSignal is active, the workers of a `TTSLoader` survive these signals, so that the last step still gets
    its batches. Any other child process that `multiprocessing` forks survives them too, until its parent ends it. If
    such a child starts another program, these signals are blocked in that program. End such a program with `kill()`,
    because `terminate()` has no effect on it.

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
        """Return True if any rank has received a stop signal.

        All ranks must call this method at the same points in the loop, and all ranks get the same answer.

        Each call is one small all-reduce in the default process group. On a GPU, the CPU waits for the result, as it
        does for `loss.item()`. If your steps are very short, call the method only every few steps.
        """
        from ttsstream.runs.ranks import largest  # late, so that a script can listen while torch loads

        is_requested = bool(largest(int(signals.has_received())))
        if is_requested:
            signals.note_another_ranks_signal()
        return is_requested

    def exit(self) -> NoReturn:
        """Wait for all ranks, and then end the process with exit code 75, which means "run this job again".

        The wait lets rank 0 finish writing its checkpoint.
        """
        self.requested()  # a collective ends only when every rank has come
        sys.exit(signals.RUN_AGAIN)
