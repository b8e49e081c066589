"""Follows the manual's page on cleaning as it is written, with real Chromium for its steps in `browse`."""

import doctest
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browse.keyboard import go_to, press
from tests.helpers import BIN, ROOT, call, catalog
from ttsstream import TTSDataset
from ttsstream.cli.main import app
from ttsstream_shard import cli

PAGE = (ROOT / "docs/cleaning.md").read_text("utf-8")
# A block of commands or of Python, and any output that the page shows right below it.
STEPS = re.findall(r"^```(sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", PAGE, re.MULTILINE | re.DOTALL)


def keys_in_step(number):
    return re.findall(r"`(wavs_\w+)`", re.search(rf"^{number}\. .*", PAGE, re.MULTILINE)[0])


def read_planted():
    lines = Path("data/dirty/planted.txt").read_text().splitlines()
    return {key: text for key, _, text in (line.split("|") for line in lines)}


def run_line(line, tab):
    """Run one command, and return what it prints."""
    name, *arguments = shlex.split(line)
    if arguments[0] == "browse":
        return browse(arguments, tab)
    if name == "ttsstream-shard":
        return call(cli.app, *arguments, "--workers", "1").stdout
    return call(app, *arguments).stdout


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
    for language, block, shown in STEPS:
        if language == "sh":
            printed = "".join(run_line(line, tab) for line in block.splitlines())
            assert doctest.OutputChecker().check_output(shown or "...", printed, doctest.ELLIPSIS), printed
        elif "dnsmos" not in block:  # which the next test runs
            exec(block, {})

    texts, planted = {row["key"]: row["text"] for row in catalog(Path("data/voices"))}, read_planted()
    assert {key: texts[key] for key in planted if key in texts} == {key: planted[key] for key in keys_in_step(3)}
    assert len(texts.keys() - planted.keys()) == 91 - len(planted)


@pytest.mark.slow
def test_the_manuals_score_is_lower_for_noise_than_for_clean_clips(tmp_path, monkeypatch):
    pytest.importorskip("speechmos")
    monkeypatch.chdir(tmp_path)
    for line in STEPS[0][1].splitlines():
        run_line(line, None)

    exec(next(block for _, block, _ in STEPS if "dnsmos" in block), {})

    table = TTSDataset("data/voices", batch_size=1).catalog.sort_by("dnsmos")
    scores = dict(zip(table["key"].to_pylist(), table["dnsmos"].to_pylist(), strict=True))
    assert scores["wavs_bass14"] < table["dnsmos"][len(table) // 2].as_py()  # that clip is noise alone
