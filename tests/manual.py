"""Reads and runs the examples of the manual's pages.

A block of `sh` or `python` is run. A block after `<!-- file: NAME -->` is saved under that name. A block of `output`
shows lines that the example before it prints. A block of `text` is not run, because it needs a cluster or real data.
"""

import contextlib
import io
import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from importlib.metadata import entry_points
from itertools import groupby
from pathlib import Path

from tests.helpers import BIN, ROOT, call

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SCRIPTS = entry_points(group="console_scripts")
QUICKER = {"ttsstream-shard": "--workers 1", "ttsstream-train": "--workers 0", "bench": "--seconds 0.05"}
SET_UP = ("make ", "pip ")  # which is what runs these tests, and what test_install.py covers
BLOCK = re.compile(r"^(?:<!-- file: (\S+) -->\n\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A version's hash and a file's size depend on the libraries' versions.
VARYING = re.compile(r"\b[0-9a-f]{16}\b|\b[\d.]+ [KM]?B\b")


@dataclass
class Block:
    file: str
    language: str
    text: str


def blocks(page):
    return [Block(*parts) for parts in BLOCK.findall((ROOT / page).read_text("utf-8"))]


def run_in_shell(script):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["sh", "-ec", script], env=environment, text=True, timeout=1200, **pipes)
    assert done.returncode == 0, done.stdout
    return done.stdout


def run_command(line):
    """Run one of our commands in this process, which saves the seconds of its start."""
    name, *arguments = shlex.split(line.replace("--steps 1500", "--steps 2"), comments=True)  # the tutorial's
    quicker = QUICKER.get(name, QUICKER.get(arguments[0], ""))
    return call(SCRIPTS[name].load(), *arguments, *quicker.split()).output


def run_shell(text, run_command=run_command):
    """Run a block of commands, and return what they print."""
    lines = [line for line in text.splitlines() if not line.startswith(SET_UP)]
    printed = ""
    for are_ours, group in groupby(lines, lambda line: line.startswith("ttsstream")):
        if are_ours:
            printed += "".join(map(run_command, group))
        else:
            printed += run_in_shell("\n".join(group))
    return printed


def run_python(text, names):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(printed):
        exec(text, names)
    return printed.getvalue()


def assert_shows(shown, printed):
    """Check that the shown lines were printed, in their order. `...` stands for any text."""
    lines = iter(VARYING.sub("*", printed).splitlines())
    for expected in VARYING.sub("*", shown).splitlines():
        pattern = ".*".join(map(re.escape, expected.split("...")))
        assert any(re.fullmatch(pattern, line.rstrip()) for line in lines), f"{expected!r} is not in:\n{printed}"


def follow(page_blocks, run_command=run_command):
    """Do what a page's blocks say, in the current folder, and compare the outputs."""
    names, printed = {}, ""
    for block in page_blocks:
        if block.file:
            Path(block.file).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file).write_text(block.text, "utf-8")
        elif block.language == "sh":
            printed = run_shell(block.text, run_command)
        elif block.language == "python":
            printed = run_python(block.text, names)
        elif block.language == "output":
            assert_shows(block.text, printed)
