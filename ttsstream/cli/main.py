"""The `ttsstream` command."""

from ttsstream.cli.console import command_line, reporting_errors
from ttsstream.cli.doctor import doctor
from ttsstream.cli.info import info
from ttsstream.cli.plan import plan
from ttsstream.cli.show import show
from ttsstream.cli.verify import verify

app = command_line("Look inside a dataset that ttsstream-shard wrote.")
for command in (info, plan, verify, show, doctor):
    app.command()(reporting_errors(command))
