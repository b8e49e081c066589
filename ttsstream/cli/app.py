"""Makes the Typer app of a command, with the `--help`, the `--version` and the usage errors that all commands share."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from ttsstream import __version__
from ttsstream.cli.console import printable, show
from ttsstream.cli.help_page import VERSION_FLAG, format_help, read_help


def command_line(name: str | None = None, description: str | None = None) -> typer.Typer:
    """Return a new app. A program with subcommands is named here, and any other program in `app.command(name)`."""
    return _App(
        cls=_Group,
        name=name,
        help=description,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )


@contextmanager
def _clean_usage_errors() -> Iterator[None]:
    """Clean the usage errors that Typer prints itself, since they repeat the arguments."""
    try:
        yield
    except Exception as error:  # their class is Click's, or in later versions Typer's own
        if hasattr(error, "format_message") and hasattr(error, "message"):
            error.message = printable(error.message)
            if getattr(error, "option_name", None) == VERSION_FLAG and hasattr(error, "possibilities"):
                error.message = f"{VERSION_FLAG} prints the program's version, and must be the only argument."
                error.possibilities = None
        raise


class _Shared:
    """The help page and `--version`. Contexts and formatters are Click's or Typer's own, depending on the release."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # This is not a declared option, because many commands have `--version HASH` for the dataset's version.
        if args == [VERSION_FLAG]:
            show([f"{ctx.find_root().command.name} {__version__}"])
            raise typer.Exit
        with _clean_usage_errors():
            return super().parse_args(ctx, args)  # type: ignore[misc, no-any-return]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        ctx.command.format_usage(ctx, formatter)
        for line in format_help(read_help(self), formatter.width):
            formatter.write(f"{line}\n")


class _Command(_Shared, TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Spell the arguments as they are declared. Some releases of Typer add braces and dots."""
        arguments = [str(each.metavar) for each in self.params if each.param_type_name == "argument"]
        return ["[OPTIONS]", *arguments]


class _Group(_Shared, TyperGroup):
    resolve_command = _clean_usage_errors()(TyperGroup.resolve_command)


class _App(typer.Typer):
    command = functools.partialmethod(typer.Typer.command, cls=_Command)
