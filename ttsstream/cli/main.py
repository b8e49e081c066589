"""The `ttsstream` command."""

from ttsstream.cli.console import command_line, reporting_errors
from ttsstream.cli.info import info
from ttsstream.cli.plan import plan

app = command_line("Look inside a dataset that ttsstream-shard wrote.")
for command in (info, plan):
    app.command()(reporting_errors(command))
