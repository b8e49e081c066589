"""The `ttsstream` command."""

from collections.abc import Callable
from typing import Annotated

from typer import Exit, Option

from ttsstream import __version__
from ttsstream.cli.bench import bench
from ttsstream.cli.browse import browse
from ttsstream.cli.check import check
from ttsstream.cli.console import command_line, reporting_errors
from ttsstream.cli.doctor import doctor
from ttsstream.cli.info import info
from ttsstream.cli.plan import plan
from ttsstream.cli.prune import prune
from ttsstream.cli.sample_corpus import sample_corpus
from ttsstream.cli.show import show
from ttsstream.cli.verify import verify

app = command_line(
    """Look inside a dataset that ttsstream-shard wrote, and look after it.

    Like the converter, it exits with 0 when all is well, 1 for bad data, a failing store or a failed check, and 2 for
    wrong usage. It prints no user or password of a URL, and spells out control characters in names and texts. info,
    show, bench and doctor give up on a store after 10 seconds, unless TTSSTREAM_RETRY_SECONDS says otherwise.
    """
)
COMMANDS: tuple[Callable[..., None], ...] = sample_corpus, info, check, browse, plan, verify, show, bench, doctor, prune
for command in COMMANDS:
    app.command()(reporting_errors(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ttsstream {__version__}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show ttsstream's own version.")] = False,
) -> None:
    """Typer takes the options that come before a command from here."""
