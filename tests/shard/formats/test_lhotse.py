"""Lhotse's manifests, as Lhotse itself writes and reads them."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet, validate

from tests.helpers import export, rejected, stored_samples
from tests.shard.corpora import OUT, RATE, rows_in, take, write_files
from tests.shard.samples import audio_of

NOISE = np.random.default_rng(0).integers(-999, 999, (3 * RATE, 2), np.int16)


@pytest.fixture
def cuts(here):
    soundfile.write("talk.wav", NOISE, RATE)
    recordings = RecordingSet.from_recordings([Recording.from_file("talk.wav")])
    supervisions = SupervisionSet.from_segments(
        [
            SupervisionSegment("a", "talk", 0.2, 0.8, 0, "1.", speaker="ana", custom={"normalized_text": "One."}),
            SupervisionSegment("b", "talk", 2, 0.9, 1, "Two.", speaker="ben"),
        ]
    )
    Path("m").mkdir()
    recordings.to_file("m/talks_recordings_dev.jsonl.gz")
    supervisions.to_file("m/talks_supervisions_dev.jsonl.gz")
    return CutSet.from_manifests(recordings, supervisions)


def write_shar(cuts):
    Path("shar").mkdir()
    cuts.trim_to_supervisions().to_shar("shar", fields={"recording": "flac"}, shard_size=1)


@pytest.mark.parametrize("source", ["cuts.jsonl.gz", "trimmed.json", "m", "m/*.jsonl.gz", "shar"])
def test_each_supervision_is_a_row_with_its_own_samples_and_channel(cuts, source):
    cuts.to_file("cuts.jsonl.gz")
    cuts.trim_to_supervisions().to_eager().to_file("trimmed.json")
    write_shar(cuts)

    take(source, flags="--strict")

    split = "val" if source.startswith("m") else "train"
    assert rows_in("key", "text", "speaker", "split") == [
        (0, "a", "One.", "ana", split),
        (2, "b", "Two.", "ben", split),
    ]
    np.testing.assert_array_equal(audio_of(stored_samples(OUT)["a"]), NOISE[4410:22050, 0])
    np.testing.assert_array_equal(audio_of(stored_samples(OUT)["b"]), NOISE[44100:63945, 1])


def test_cuts_whose_audio_is_made_on_loading_are_rejected(cuts):
    plain = cuts.trim_to_supervisions().to_eager()
    command = Recording.from_dict(
        plain[1].recording.to_dict() | {"sources": [{"type": "command", "channels": [0, 1], "source": "touch ran"}]}
    )
    others = [plain[1].perturb_speed(1.1), plain[1].pad(duration=2), plain[1].copy(recording=command)]
    CutSet.from_cuts([plain[0], *others]).to_file("cuts.jsonl")

    take("cuts.jsonl")

    assert rows_in("key") == [(0, "a")] and not Path("ran").exists()
    assert all(w in row["detail"] for w, row in zip(["Speed", "MixedCut", "command"], rejected(OUT), strict=True))


@pytest.mark.parametrize("name", ["shar/recording.000001.tar", "shar/cuts.000001.jsonl.gz"])
def test_a_file_that_is_cut_short_is_named(cuts, name):
    write_shar(cuts)
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])

    assert f"{name} is cut short" in take("shar", code=1).stderr


def test_lhotse_opens_an_export_and_it_converts_again(here):
    write_files(here, {"a.wav": 0, "b.wav": 1, "list.txt": "a.wav|Grüß dich.|ana|3.5\nb.wav|Two.|ben|4"})
    take("list.txt", flags="--columns audio,text,speaker,mos:number")
    before = rows_in("key", "text", "speaker", "corpus")

    export(OUT, "exported", "--as lhotse")

    cuts = CutSet.from_file("exported/train.cuts.jsonl").to_eager()
    validate(cuts, read_data=True)
    assert [(s.text, s.speaker, s.mos) for cut in cuts for s in cut.supervisions] == [
        ("Grüß dich.", "ana", 3.5),
        ("Two.", "ben", 4),
    ]
    take("exported/sources.yaml", flags="--strict")
    assert rows_in("key", "text", "speaker", "corpus") == before
