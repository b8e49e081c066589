"""Tells a lost peer from a crash, by the errors that torch.distributed raises."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from ttsstream.errors import SettingsError
from ttsstream.launch.exits import InterruptedRunError

SILENCE = timedelta(minutes=10)  # after which a peer counts as lost
LOST = ("gloo/transport", "ncclRemoteError", "HCCL_E_REMOTE")  # in plain RuntimeErrors
STORE_LOST = ("Socket Timeout", "Connection reset", "Broken pipe", "Timed out")  # likewise, before torch 2.2


@contextmanager
def rendezvous() -> Iterator[None]:
    """Treat any fault of a connection as a lost peer, while the nodes look for each other."""
    try:
        with noticing_lost_peers():
            yield
    except (RuntimeError, TimeoutError) as error:
        if isinstance(error, TimeoutError) or any(sign in str(error) for sign in STORE_LOST):
            raise _lost(error) from None
        raise


@contextmanager
def noticing_lost_peers() -> Iterator[None]:
    """Turn torch's errors about a lost peer or a taken port into ours."""
    try:
        yield
    except RuntimeError as error:
        if re.search("server socket has failed.*address already in use", str(error), re.IGNORECASE):
            raise SettingsError(
                "The port where the nodes meet is taken on the first one. Set PET_MASTER_PORT to a free port on all. "
                + str(error).splitlines()[0]
            ) from None
        by_name = type(error).__name__ in ("DistNetworkError", "DistStoreError")  # torch 2.1 has neither
        if by_name or any(sign in str(error) for sign in LOST):
            raise _lost(error) from None
        raise


def _lost(error: Exception) -> InterruptedRunError:
    return InterruptedRunError(f"Lost touch with another rank: {str(error).splitlines()[0]}")
