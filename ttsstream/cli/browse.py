"""`ttsstream browse`: a local page to sort, search, hear and mark the clips of a dataset."""

import socket
from typing import Annotated

from typer import Option

from ttsstream.cli import console
from ttsstream.cli.console import Url, Version
from ttsstream.errors import counted


def browse(
    url: Url,
    *,
    port: Annotated[
        int | None,
        Option(
            min=0,
            max=65535,
            metavar="N",
            help="Listen on this port of 127.0.0.1. The default is 8650, or a free port if 8650 is taken.",
        ),
    ] = None,
    out: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Save your marks and corrections in this folder. The default is NAME-marks, where NAME is the "
            "dataset's name.",
        ),
    ] = None,
    version: Version = None,
) -> None:
    """Listen to a dataset's clips in your web browser, and mark the bad ones.

    Examples:
        # Start the server, and then open the link that it prints.
        ttsstream browse data/multi
        # Choose the port, and the folder for your marks.
        ttsstream browse data/multi --port 9000 --out marks

    On the page you can sort, search and play the clips, mark clips for removal, and correct texts. The page never
    changes the dataset. It saves your changes as files, and shows the `ttsstream-shard --update` command that applies
    them.

    The server accepts connections only from this machine, and only with the token in the printed link. Press Ctrl-C to
    stop it.
    """
    import asyncio

    from ttsstream.browse.answers import Answers
    from ttsstream.browse.folder import choose_folder, open_folder
    from ttsstream.browse.server import HOST, listen, new_token, serve
    from ttsstream.data.open import open_dataset

    mix = open_dataset(url, console.quick_storage(), version)
    dataset, token = mix.members[0], new_token()
    with listen(port) as listener, open_folder(choose_folder(dataset.store, out), dataset.store) as folder:
        console.say(f"Reading {counted(dataset.stored.utterances, 'clip')} of {mix.url}, version {mix.version}.")
        answers = Answers(mix, folder, is_pinned=version is not None)
        port = listener.getsockname()[1]
        lines = [
            f"Open http://{HOST}:{port}/#token={token}",
            "If your browser is on another machine, first run this command on that machine:",
            f"  ssh -N -L {port}:{HOST}:{port} {socket.gethostname()}",
            f"Marks are saved in {folder.path}. Ctrl-C ends the server.",
        ]
        asyncio.run(serve(answers, token, listener, on_ready=lambda: console.show(lines)))
