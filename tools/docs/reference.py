"""Writes docs/reference/ from the code's docstrings, flags and presets: python -m tools.docs.reference."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from textwrap import dedent, fill
from typing import Any

import typer

import ttsstream
import ttsstream_shard
from ttsstream.cli import main
from ttsstream.cli.help_page import Entry, read_help
from ttsstream.format.fields import NAMES
from ttsstream.launch import cli as launch
from ttsstream.recipe.model import Recipe
from ttsstream_shard import cli, export
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import note
from ttsstream_shard.formats.correction_lists import CorrectionLists
from ttsstream_shard.formats.registry import FORMATS
from ttsstream_train import cli as train
from ttsstream_train import say, synthesize

FOLDER = Path(__file__).parents[2] / "docs/reference"
NOTICE = "<!-- `make docs` writes this page from the code. Change it there. -->"
PROGRAMS = cli.app, export.app, main.app, launch.app, train.app, say.app, synthesize.app


def pages() -> dict[str, str]:
    """Return each file's content. The functions below yield blocks of Markdown."""
    made = {"python.md": python(), "recipe.md": recipe(), "commands.md": commands(), "sources.md": sources()}
    return {name: "\n\n".join([NOTICE, *blocks]) + "\n" for name, blocks in made.items()}


def python() -> Iterator[str]:
    """Yield the page of the public classes and functions."""
    yield "# Classes and functions"
    *_, start, setup = (inspect.getdoc(ttsstream) or "").split("\n\n")
    yield from (start, f"```sh\n{dedent(setup)}\n```")
    for package in (ttsstream, import_module("ttsstream.hf"), ttsstream_shard):  # only this page needs transformers
        public = {name: getattr(package, name) for name in package.__all__ if not name.startswith("_")}
        for name in sorted(public, key=lambda name: (name.endswith("Error"), not name.startswith("TTS"), name)):
            yield f"## {name}"
            call = fill(f"{package.__name__}.{name}{signature(public[name])}", 100, subsequent_indent="    ")
            yield f"```text\n{call}\n```"
            yield from describe(public[name])
            for key, member in vars(public[name]).items():
                is_described = (inspect.isroutine(member) or isinstance(member, property)) and member.__doc__
                if is_described and key[0] != "_" and not str(member.__doc__).startswith("Internal:"):
                    yield f"### `{name}.{key}{signature(getattr(public[name], key))}`"
                    yield from describe(getattr(public[name], key))


def recipe() -> Iterator[str]:
    yield "# Recipe keys"
    yield from describe(Recipe)
    for name, section in Recipe():
        yield f"## {name}"
        for title, body in sections(type(section)):
            yield body if not title else table(["key", "default", "meaning"], settings(name, section, body))
    yield "## Presets"
    yield "A preset sets the keys that are shown. Its other keys are the defaults, or those of the preset it `extends`."
    for preset in sorted(files("ttsstream.recipe").joinpath("presets").iterdir(), key=lambda file: file.name[:-5]):
        yield from (f"### {preset.name[:-5]}", f"```yaml\n{preset.read_text('utf-8')}```")


def settings(name: str, section: Any, body: str) -> Iterator[list[str]]:
    attributes = {field.alias: attribute for attribute, field in type(section).model_fields.items() if field.alias}
    for keys, meaning in entries(body):
        defaults = [json.dumps(getattr(section, attributes.get(key, key))).strip('"') for key in keys]
        yield [
            code(f"{name}.{key}" for key in keys),
            ", ".join(defaults if len(set(defaults)) > 1 else defaults[:1]),
            meaning,
        ]


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "This page holds the `--help` of every command. The examples read the corpus that "
        "`ttsstream sample-corpus data/corpus` writes, and the dataset `data/multi` that the first example makes."
    )
    for name, command in all_commands().items():
        page = read_help(command)
        yield from (f"## {name}", escape_markdown(page.summary), f"```sh\n{page.examples}\n```")
        if page.commands:
            yield table(["command", "purpose"], ([code([key]), summary] for key, summary in page.commands.items()))
        for title, group in page.groups.items():
            yield from (f"**{title}**", flag_table(group))
        if page.notes:
            yield from ("**Notes**", *map(escape_markdown, page.notes))


def all_commands() -> dict[str, Any]:
    """Return every program and subcommand, by the words that start it."""
    found: dict[str, Any] = {}
    for program in map(typer.main.get_command, PROGRAMS):
        found[str(program.name)] = program
        for name, subcommand in getattr(program, "commands", {}).items():
            found[f"{program.name} {name}"] = subcommand
    return found


def flag_table(group: Sequence[Entry]) -> str:
    """Return the table of one group of flags, without the columns that would be empty."""
    columns = {
        "flag": [code([entry.spelling]) for entry in group],
        "variable": [code([entry.variable]) if entry.variable else "" for entry in group],
        "default": ["required" if entry.is_required else entry.default for entry in group],
        "meaning": [escape_markdown(entry.meaning) for entry in group],
    }
    filled = {header: cells for header, cells in columns.items() if any(cells)}
    return table(list(filled), zip(*filled.values(), strict=True))


def sources() -> Iterator[str]:
    yield "# Sources"
    yield (
        "This page describes each kind of source that `ttsstream-shard` reads. The most common kind is the "
        "[file list](#filelist). The converter tries the kinds in the order of this page, and takes the first that "
        "matches. [Convert a speech corpus](../converting.md) shows the usual case."
    )
    for name, kind in FORMATS.items():
        yield f"## {name}"
        yield from describe(kind)
    yield "## Corrections"
    yield from describe(CorrectionLists)
    yield "## Names of fields"
    yield (
        "The converter recognizes these names of fields, in any letter case and with any punctuation. If a row has "
        "several names for one role, the converter uses the first name in the table that has a value. Similar names, "
        "such as `sound` or `recording_url`, mean the audio too. To use any other field, pass `--columns ROLE=FIELD`."
    )
    rows = (f"| {role} | {', '.join(f'`{name}`' for name in names)} |" for role, names in NAMES.items())
    yield "\n".join(["| role | names |", "| --- | --- |", *rows])
    for title, told in ("Rejected rows", Rejection), ("Warnings", note):
        yield f"## {title}"
        yield from list(describe(told))[1:]  # the first line is about the code


def signature(thing: Any) -> str:
    """Return the parameters without their types, or nothing for what users do not call."""
    if not (callable(thing) and (inspect.isroutine(thing) or "\nArgs:" in (inspect.getdoc(thing) or ""))):
        return ""
    parameters = [each for each in inspect.signature(thing).parameters.values() if each.name != "self"]
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return str(plain).replace("<factory>", "...")


def describe(thing: Any) -> Iterator[str]:
    for title, body in sections(thing):
        if title == "Example":
            yield f"```pycon\n{body}\n```"
        elif title:
            spelled = ", ".join if title in ("Reasons", "Warnings") else code
            yield table([title.lower(), "meaning"], ([spelled(names), meaning] for names, meaning in entries(body)))
        else:
            yield body


def sections(thing: Any) -> Iterator[tuple[str, str]]:
    """Yield the title and the body of each part of a docstring in Google's style. Prose has no title."""
    for block in re.split(r"\n\n(?=\S)", inspect.getdoc(thing) or ""):
        titled = re.fullmatch(r"([\w ]+):\n( .*)", block, re.DOTALL)
        yield (titled[1], dedent(titled[2])) if titled else ("", block)


def entries(body: str) -> Iterator[tuple[list[str], str]]:
    for entry in re.split(r"\n(?=\S)", body):
        names, _, meaning = " ".join(entry.split()).partition(": ")
        yield names.split(", "), meaning


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names).replace("|", "` or `")


def escape_markdown(text: str) -> str:
    """Escape a command's help, which is plain text."""
    return text.replace("*", "\\*")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, content in pages().items():
        (FOLDER / file).write_text(content, "utf-8")
