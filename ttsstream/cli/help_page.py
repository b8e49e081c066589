"""Lays out a command's `--help`: one sentence, the examples, the options by group, and then the notes.

A command's docstring has the sentence, a block that starts with "Examples:", and any notes, in that order. An option
names its group with Typer's `rich_help_panel`. The reference manual is made from the same `HelpPage`.

The layout is plain text of our own. Typer shows groups only through Rich, which takes brackets for markup, and its
plain layout differs from release to release. Commands and parameters are typed as Any, because their classes are
Click's in older releases of Typer, and Typer's own in newer ones.
"""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from textwrap import dedent, fill, indent
from typing import Any

VERSION_FLAG = "--version"
ARGUMENTS, OPTIONS, OTHER_OPTIONS = "Arguments", "Options", "Other options"
EXAMPLES = "Examples:\n"


@dataclass(frozen=True)
class Entry:
    """An argument or an option, as the help shows it."""

    spelling: str  # such as "--out URL"
    meaning: str
    default: str = ""
    variable: str = ""
    is_required: bool = False


@dataclass(frozen=True)
class HelpPage:
    summary: str
    examples: str  # lines of shell, with a comment above each command
    groups: dict[str, list[Entry]]
    commands: dict[str, str]  # the summary of each subcommand
    notes: list[str]  # paragraphs


VERSION_ENTRY = Entry(VERSION_FLAG, "Print the program's version and exit. It must be the only argument.")
BARE_VERSION = "A bare --version, as the only argument, prints the program's version instead."
HELP_ENTRY = Entry("-h, --help", "Show the help and exit.")


def read_help(command: Any) -> HelpPage:
    """Collect the help of a command from its docstring and its parameters."""
    summary, *paragraphs = inspect.cleandoc(command.help or "").split("\n\n")
    examples = [dedent(each.removeprefix(EXAMPLES)) for each in paragraphs if each.startswith(EXAMPLES)]
    return HelpPage(
        summary=_join_lines(summary),
        examples="\n".join(examples),
        groups=_group_parameters(command.params),
        commands={name: read_help(each).summary for name, each in getattr(command, "commands", {}).items()},
        notes=[_join_lines(each) for each in paragraphs if not each.startswith(EXAMPLES)],
    )


def format_help(page: HelpPage, width: int) -> Iterator[str]:
    """Yield the lines that follow the usage line. Everything but the examples is wrapped to the width."""
    yield from ("", _wrap(page.summary, width, "  "))
    yield from ("", "Examples:", indent(page.examples, "  "))
    if page.commands:
        yield from ("", "Commands:")
        longest = max(map(len, page.commands))
        for name, summary in page.commands.items():
            yield _wrap(summary, width, f"  {name:<{longest}}  ")
    for title, entries in page.groups.items():
        yield from ("", f"{title}:")
        for entry in entries:
            yield f"  {entry.spelling}"
            yield _wrap(_explain(entry), width, "      ")
    if page.notes:
        yield from ("", "Notes:", "\n\n".join(_wrap(note, width, "  ") for note in page.notes))


def _group_parameters(parameters: list[Any]) -> dict[str, list[Entry]]:
    """Sort the parameters into their groups. Options without a group come last, with --version and --help."""
    groups: dict[str, list[Entry]] = {}
    others: list[Entry] = []
    version = VERSION_ENTRY
    for parameter in parameters:
        entry = _describe(parameter)
        if parameter.param_type_name == "argument":
            groups.setdefault(ARGUMENTS, []).append(entry)
        elif VERSION_FLAG in parameter.opts:  # the dataset's version
            version = replace(entry, meaning=f"{entry.meaning} {BARE_VERSION}")
        elif parameter.rich_help_panel:
            groups.setdefault(parameter.rich_help_panel, []).append(entry)
        else:
            others.append(entry)
    has_named_groups = any(title != ARGUMENTS for title in groups)
    groups[OTHER_OPTIONS if has_named_groups else OPTIONS] = [*others, version, HELP_ENTRY]
    return groups


def _describe(parameter: Any) -> Entry:
    meaning = parameter.help or ""  # Typer 0.16 loses the help of arguments beside a new Click
    if parameter.param_type_name == "argument":
        return Entry(parameter.metavar, meaning)
    spelling = ", ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.metavar:
        spelling += f" {parameter.metavar}"
    return Entry(spelling, meaning, _describe_default(parameter), parameter.envvar or "", parameter.required)


def _describe_default(option: Any) -> str:
    if option.default is None:
        return ""
    if option.secondary_opts:  # a pair such as --energy and --no-energy
        return str(option.opts[0] if option.default else option.secondary_opts[0])
    return "" if option.is_flag else str(option.default)


def _explain(entry: Entry) -> str:
    sentences = [entry.meaning]
    if entry.is_required:
        sentences.append("Required.")
    if entry.default:
        sentences.append(f"Default: {entry.default}.")
    if entry.variable:
        sentences.append(f"Variable: {entry.variable}.")
    return " ".join(sentences)


def _join_lines(paragraph: str) -> str:
    return " ".join(paragraph.split())


def _wrap(text: str, width: int, margin: str) -> str:
    """Wrap a paragraph beside a margin, and never break a flag or a URL."""
    return fill(
        text,
        width,
        initial_indent=margin,
        subsequent_indent=" " * len(margin),
        break_on_hyphens=False,
        break_long_words=False,
    )
