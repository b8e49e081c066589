"""A count of one is followed by a singular."""

import json
import re

from tests.helpers import convert, run, write_tone
from ttsstream_shard import derive

ONE_WITH_A_PLURAL = re.compile(r"(?<![\w.,-])1 (?:are|have|were|(?!is\b|has\b)[a-z]+s)\b")


def test_the_commands_speak_of_one_row_in_the_singular(tmp_path):
    url, flags = tmp_path / "out", "--columns audio,text --set f0.track=false"
    for name in ("a", "b"):
        write_tone(tmp_path / f"{name}.wav", rate=16000)
        (tmp_path / f"{name}.txt").write_text(f"{name}.wav|Clip {name}.\n")
    (tmp_path / "gone.txt").write_text("b.wav\n")

    outputs = [convert(tmp_path / "a.txt", out=url, flags=f"{flags} --dry-run")]
    outputs.append(convert(tmp_path / "a.txt", out=url, flags=flags))
    outputs += [run("ttsstream", command, url) for command in ("info", "check", "verify", "prune")]
    outputs.append(run("ttsstream", "plan", url, "--batch-size", 1))
    outputs.append(convert(tmp_path / "b.txt", out=url, flags="--columns audio,text --update"))
    outputs.append(convert(out=url, flags=f"--update --remove {tmp_path / 'gone.txt'}"))
    outputs.append(run("ttsstream", "prune", url, "--keep", 2))
    printed = "".join(done.output for done in outputs)

    assert ONE_WITH_A_PLURAL.findall(printed) == []
    assert "1 shard, 1 sample" in printed


def test_verify_counts_the_sidecar_shards_apart_from_those_of_the_conversions_summary(few_clips, tmp_path):
    url = tmp_path / "out"
    assert "shards      1," in convert(few_clips, out=url).stdout
    derive(url, {"start": lambda utterance: utterance.audio[:10]})

    report = json.loads(run("ttsstream", "verify", url, "--json").stdout)

    assert (report["shards"], report["sidecar_shards"]) == (2, 1)
    assert "1 shard and 1 sidecar shard, 6 samples" in run("ttsstream", "verify", url).stdout


def test_an_update_does_not_give_the_loudness_of_its_own_clips_as_the_datasets(few_clips, tmp_path):
    assert "  loudness  " in convert(few_clips, out=tmp_path / "out").stdout
    (tmp_path / "fixes.txt").write_text("wavs_few0000|ha so")

    said = convert(tmp_path / "fixes.txt", out=tmp_path / "out", flags="--update").stdout

    assert "corrected   1 row" in said
    assert "  loudness  " not in said


def test_a_fraction_that_holds_out_no_row_is_reported_with_a_fix_that_works(few_clips, tmp_path):
    warning = "so there is no val split"
    assert warning in convert(few_clips, out=tmp_path / "out", flags="--val 0.001").stdout
    (tmp_path / "val.txt").write_text("wavs_few0000")

    said = convert(out=tmp_path / "out", flags=f"--update --val {tmp_path}/val.txt").stdout

    assert "(train 5, val 1)" in said
    assert warning not in said
