"""The `ttsstream` command."""

from collections.abc import Callable

from ttsstream.cli.app import command_line
from ttsstream.cli.bench import bench
from ttsstream.cli.browse import browse
from ttsstream.cli.check import check
from ttsstream.cli.console import reporting_errors
from ttsstream.cli.doctor import doctor
from ttsstream.cli.info import info
from ttsstream.cli.plan import plan
from ttsstream.cli.prune import prune
from ttsstream.cli.sample_corpus import sample_corpus
from ttsstream.cli.show import show
from ttsstream.cli.verify import verify

app = command_line(
    "ttsstream",
    """Inspect, check and maintain the datasets that ttsstream-shard writes.

    Examples:
        # Write a small corpus to try the commands on.
        ttsstream sample-corpus data/corpus
        # Show what a dataset holds.
        ttsstream info data/multi

    Run `ttsstream COMMAND --help` for the options of one command. The examples read the dataset data/multi. To make it
    from the sample corpus, run the first example of `ttsstream-shard --help`.

    Each command exits with 0 when all is well. It exits with 1 for bad data, a failing store or a failed check, and
    with 2 for wrong usage. ttsstream-shard has the same exit codes.

    The commands never print the user name or the password of a URL. They print control characters in names and texts as
    escape sequences.

    The commands info, show, bench and doctor give up after 10 seconds if a store does not answer. Set the environment
    variable TTSSTREAM_RETRY_SECONDS to change that limit.
    """,
)
COMMANDS: tuple[Callable[..., None], ...] = sample_corpus, info, check, browse, plan, verify, show, bench, doctor, prune
for command in COMMANDS:
    app.command()(reporting_errors(command))
