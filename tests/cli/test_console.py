"""No password, line break or terminal code of the user's reaches a terminal or a log."""

import logging
import re

import pytest

from tests.helpers import ROOT, call, convert, manifest, run, write_tone
from tests.shard.samples import write_lines
from ttsstream import TTSDataset
from ttsstream.cli.main import app
from ttsstream.utils.terminal import LOGGERS
from ttsstream_shard import export

FORGED = "\nFORGED\r\x1b[2J\x9b\u2028\u202e."


def is_plain(output):
    return "FORGED" in output and not re.search("^FORGED|[\r\x1b\x9b\u2028\u202e]", output, re.MULTILINE)


def test_names_paths_and_texts_stay_on_their_lines_in_every_command_and_warning(tmp_path, caplog, monkeypatch):
    labels = dict.fromkeys(("text", "speaker", "emotion", "language"), f"x{FORGED}")
    clips = [write_tone(tmp_path / f"{n}{FORGED}.wav", 0.5, rate=16000).name for n in range(2)]
    source = write_lines(
        tmp_path / "list.json", [labels | {"audio_filepath": name} for name in (*clips, f"gone{FORGED}")]
    )
    url = tmp_path / "out"
    monkeypatch.setenv("TTSSTREAM_RETRY_SECONDS", "0")

    outputs = [convert(source, out=url, flags="--dry-run"), convert(source, out=url, flags="--strict", code=1)]
    outputs += [convert(source, out=url), convert(source, out=url, flags="--update"), run("ttsstream", "info", url)]
    outputs.append(run("ttsstream", "plan", url, "--batch-size", 2, "--step", 0))
    outputs.append(run("ttsstream", "show", url, "--out", tmp_path / "shown"))
    shard = url / manifest(url)["shards"][0]["name"]
    shard.write_bytes(b"x" + shard.read_bytes()[1:])
    outputs.append(run("ttsstream", "verify", url, code=1))
    outputs.append(run("ttsstream", "show", url, *clips, "--out", tmp_path / "shown", code=1))
    caplog.clear()
    list(TTSDataset(url, batch_size=2, on_error="skip"))

    assert [done.output for done in outputs if not is_plain(done.output)] == []
    assert is_plain(caplog.text)


def test_every_logger_of_the_library_is_guarded(caplog):
    source = "".join(
        path.read_text("utf-8") for path in (ROOT / "ttsstream").rglob("*.py") if path.name != "terminal.py"
    )
    used = re.findall(r"getLogger\(([^)]*)\)(?!\.addFilter|\.setLevel)", source)  # those two tame others' loggers
    assert set(used) == {f'"{name}"' for name in LOGGERS}

    for name in LOGGERS:
        logging.getLogger(name).warning("the speaker %s", FORGED)

    assert len(caplog.records) == len(LOGGERS) and is_plain(caplog.text)


@pytest.mark.parametrize("user", ["ann:hunter2", "hunter2", "ann:hun@ter2", "ann:hun/ter2"])
def test_no_command_shows_a_password(copied, web, few_clips, tmp_path, monkeypatch, user):
    monkeypatch.setenv("TTSSTREAM_RETRY_SECONDS", "0")
    url, out, version = web.endpoint.replace("//", f"//{user}@"), tmp_path / "out", manifest(copied)["version"]
    outputs = [call(export.app, copied, "--out", url, code=2), convert(f"{url}/a-{{0.tar", out=out, code=2)]
    outputs += [convert(f"{url}/a.yaml", out=out, code=2), convert(f"pipe:curl -u {user} {url}/a.tar", out=out, code=2)]
    outputs += [call(app, url, code=2), call(app, "plan", copied, "--batch-size", url, code=2)]
    outputs += [call(export.app, copied, url, "--out", out, code=2), convert(out=out, flags=f"--cut {url}", code=2)]
    for flag in ("--config ", "--features ", "--set speakers.ids=", "--set text.symbols="):
        outputs.append(convert(few_clips, out=out, flags=flag + url, code=2))
    if "/" not in user:  # which would make the user a host
        outputs += [call(app, "prune", url, name, code=2) for name in (version, "0" * 16)]
        outputs.append(convert(few_clips, out=out, flags=f"--audio-root {url}", code=1))
        outputs += [call(app, "info", url), call(app, "verify", f"{url}/no", code=1)]
        outputs += [convert(f"{url}/gone.tar", out=out, code=1), convert(f"{url}/gone/*.tar", out=out, code=2)]

    assert [done.output for done in outputs if re.search("hun|ter2", done.output)] == []
