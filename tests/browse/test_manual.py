"""Follows the manual's page on cleaning as it is written, with real Chromium for its steps in `browse`."""

import re
import shlex
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browse.keyboard import go_to, press
from tests.helpers import BIN, ROOT, catalog
from tests.manual import blocks, follow, run_command
from ttsstream import TTSDataset

PAGE = (ROOT / "docs/cleaning.md").read_text("utf-8")
BLOCKS = blocks("docs/cleaning.md")
SCORE = next(block for block in BLOCKS if "dnsmos" in block.text)


def keys_in_step(number):
    return re.findall(r"`(wavs_\w+)`", re.search(rf"^{number}\. .*", PAGE, re.MULTILINE)[0])


def read_planted():
    lines = Path("data/dirty/planted.txt").read_text().splitlines()
    return {key: text for key, _, text in (line.split("|") for line in lines)}


def run_line(tab, line):
    """Run one command, and return what it prints."""
    if line.startswith("ttsstream browse "):
        return browse(shlex.split(line)[1:], tab)
    return run_command(line)


def browse(arguments, tab):
    with subprocess.Popen([BIN / "ttsstream", *arguments], stdout=subprocess.PIPE, text=True) as server:
        try:
            first = server.stdout.readline()
            tab.goto(first.split()[1])
            command = mark_clips(tab)
            tab.goto("about:blank")
        finally:
            server.send_signal(signal.SIGINT)
        printed = first + server.stdout.read()
    assert server.returncode == 0
    assert shlex.join(word.removeprefix(f"{Path.cwd()}/") for word in shlex.split(command)) in PAGE.splitlines()
    port = re.search(r":(\d+)/", first)[1]  # another one if the usual port is taken
    return printed.replace(f":{port}", ":8650").replace(f"{port}:", "8650:")


def mark_clips(page):
    """Take the page's four numbered steps, and return the command that the last one shows."""
    page.get_by_text("Any reason").click()
    expect(page.locator("#rows tr")).to_have_count(17)
    page.get_by_text("Mark all…").click()
    page.locator("dialog").get_by_text("Mark for removal").click()
    expect(page.locator("tr.removed")).to_have_count(17)
    for key in keys_in_step(2):
        go_to(page, key)
        press(page, "x")
    for key in keys_in_step(3):
        go_to(page, key)
        press(page, "x", "e", "Control+a")
        page.keyboard.insert_text(read_planted()[key])
        press(page, "Enter")
        expect(page.locator("tr.corrected .key")).to_have_text([key])
    page.get_by_text("Apply marks…").click()
    return page.locator("#command").inner_text()


def test_the_manual_takes_a_corpus_with_planted_faults_to_a_clean_version(tab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    follow([block for block in BLOCKS if block != SCORE], partial(run_line, tab))  # the next test runs the score

    texts, planted = {row["key"]: row["text"] for row in catalog(Path("data/voices"))}, read_planted()
    assert {key: texts[key] for key in planted if key in texts} == {key: planted[key] for key in keys_in_step(3)}
    assert len(texts.keys() - planted.keys()) == 91 - len(planted)


@pytest.mark.slow
def test_the_manuals_score_is_lower_for_noise_than_for_clean_clips(tmp_path, monkeypatch):
    pytest.importorskip("speechmos")
    monkeypatch.chdir(tmp_path)

    follow([BLOCKS[0], SCORE])

    table = TTSDataset("data/voices", batch_size=1).catalog.sort_by("dnsmos")
    scores = dict(zip(table["key"].to_pylist(), table["dnsmos"].to_pylist(), strict=True))
    assert scores["wavs_bass14"] < table["dnsmos"][len(table) // 2].as_py()  # that clip is noise alone
