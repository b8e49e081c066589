"""Runs each page's examples in order, in a folder that has made-up versions of the corpora that they name."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from examples.synthetic_speech import write_corpus
from tests.helpers import BIN, ROOT, call
from ttsstream.recipe.load import flat
from ttsstream.recipe.model import Recipe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DROP_INS = ("fastpitch.md", "radmmm.md", "nemo.md")  # their Python runs inside a trainer: see trainers/test_drop_in.py
OWN_PROCESS = ("README.md", "trainers.md")  # the others run in this one, which saves minutes
QUICKER = {"ttsstream-shard": ("--workers", 1), "bench": ("--seconds", 0.05)}
SCRIPTS = entry_points(group="console_scripts")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    # make and pip are what runs these tests, and what test_install.py covers.
    return [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("ttsstream")]


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    for name in ("lists/en_US.txt", "lists/de_DE.txt", "LJSpeech-1.1/LJ.txt"):
        rows = [line.split("|") for line in write_corpus(folder / name, 60, syllables=(2, 9)).read_text().splitlines()]
    (folder / "LJSpeech-1.1/metadata.csv").write_text("".join(f"{row[0][5:-4]}|{row[1]}|{row[1]}\n" for row in rows))
    entries = (json.dumps({"audio_filepath": f"LJSpeech-1.1/{row[0]}", "text": row[1]}) for row in rows)
    (folder / "train.json").write_text("\n".join(entries))
    (folder / "fixes.txt").write_text(f"{rows[0][0][5:-4]}|ha ha\n")
    (folder / "withdrawn.txt").write_text(f"{rows[1][0][5:-4]}\n")
    (folder / "prompts.json").write_text('[{"script": "ha so", "spk_id": "alto", "language": "en_US"}]')
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) or blocks(page, "python")], ids=lambda p: p.name
)
def test_the_examples_run(page, lists, corpus, tmp_path, request, monkeypatch):
    folder, shell = shutil.copytree(lists, tmp_path / "home"), "\n".join(commands(page))
    if "s3://" in shell:
        request.getfixturevalue("s3")
    for url in ("data/lj", "data/multi"):
        if f"--out {url}" not in shell:
            shutil.copytree(corpus.url, folder / url)
    for block in blocks(page, "yaml"):
        (folder / block.split()[1]).write_text(block)
    monkeypatch.chdir(folder)
    program = "" if page.name in DROP_INS else "\n".join(blocks(page, "python"))
    if page.name in OWN_PROCESS:
        environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        for command in ["sh", "-ec", shell], [sys.executable, "-c", program]:
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
            assert done.returncode == 0, done.stdout + done.stderr
        return
    for name, *arguments in (shlex.split(line, comments=True) for line in commands(page)):
        call(SCRIPTS[name].load(), *arguments, *QUICKER.get(name, QUICKER.get(arguments[0], ())))
    exec(program, {})


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            headings = re.findall(r"^#+ (.*)", (page.parent / path if path else page).read_text("utf-8"), re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ], (page, anchor)


def test_every_recipe_key_is_described():
    described = (ROOT / "docs/recipes.md").read_text("utf-8") + (ROOT / "docs/epochs.md").read_text("utf-8")

    assert [key for key in flat(Recipe()) if f"`{key.removeprefix('select.')}`" not in described] == []
