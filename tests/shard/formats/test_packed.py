"""Our own datasets as sources."""

import json
import shutil

import numpy as np
import pytest
import torch

from tests.helpers import cases_of, convert, files, manifest, stored_pitch, stored_samples, write_tone
from tests.shard.samples import RAMP, labels
from ttsstream import DataError, TTSDataset


def test_a_dataset_is_converted_again_without_its_files_and_without_tracking(tmp_path):
    (tmp_path / "in/pitch").mkdir(parents=True)
    for number in range(12):
        write_tone(tmp_path / f"in/{number}.wav", hertz=100 + number)
        torch.save(torch.tensor(RAMP + number)[None], tmp_path / f"in/pitch/{number}.pt")
    rows = [f"{number}.wav|pitch/{number}.pt|The cat sat.|s{number % 2}\n" for number in (0, 99, *range(1, 12))]
    (tmp_path / "in/list.txt").write_text("".join(rows))
    convert(tmp_path / "in/list.txt", out=tmp_path / "letters", flags="--val 0.3 --config radmmm")
    shutil.rmtree(tmp_path / "in")

    convert(tmp_path / "letters", out=tmp_path / "phones", flags="--set text.phonemes=arpabet --set audio.codec=flac")
    summary = convert(tmp_path / "letters", out=tmp_path / "tracked", flags="--set f0.flavor=0.9").stdout

    kept = ("idx", "key", "audio", "text", "split", "speaker", "seconds", "source_checksum")
    assert labels(tmp_path / "phones", *kept) == labels(tmp_path / "letters", *kept)
    assert set(labels(tmp_path / "phones", "cleaned")) == {("The {K AE1 T} {S AE1 T}.",)}
    for key, sample in stored_samples(tmp_path / "phones").items():
        np.testing.assert_array_equal(stored_pitch(sample)[0], RAMP + int(key))
    assert cases_of("had f0 tracked again, because f0.flavor changed", summary) == 12
    assert np.median(stored_pitch(stored_samples(tmp_path / "tracked")["9"])[0]) == pytest.approx(109, abs=2)


def with_codes(folder, name, *shapes):
    """Return a list of a clip for each shape, and the flags that read it. Without a shape it has no such column."""
    rows = []
    for number, shape in enumerate(shapes):
        clip = write_tone(folder / f"{name}{number}.wav", hertz=100 + ord(name[0]) + number)
        np.save(clip.with_suffix(".npy"), np.zeros(shape or 1))
        rows.append(f"{clip.name}|Some text.|{clip.stem}.npy\n")
    (folder / f"{name}.txt").write_text("".join(rows))
    return folder / f"{name}.txt", f"--columns audio,text,{'codes:npy' if shapes[0] else 'skip'}"


@pytest.mark.parametrize("way", ["two datasets", "dataset and list", "update by a dataset", "update by a list"])
@pytest.mark.parametrize(("shape", "code"), [(None, 2), ((4,), 1), ((2, 9), 0)])
def test_sources_are_merged_only_if_their_own_columns_can_share_a_batch(tmp_path, way, shape, code):
    for name, each in ("a", (2, 5)), ("b", shape):
        source, flags = with_codes(tmp_path, name, each)
        convert(source, out=tmp_path / name, flags=flags)
    other, before = source if "list" in way else tmp_path / "b", files(tmp_path / "a")
    out = tmp_path / ("a" if "update" in way else "merged")

    if "update" in way:
        done = convert(other, out=out, flags=f"{flags} --update", code=code)
    else:
        done = convert(tmp_path / "a", other, out=out, flags=flags, code=code)

    if code:
        assert "codes:npy" in done.stderr and "the same ones" in done.stderr
        assert manifest(tmp_path / "a") == json.loads(before["manifest.json"])
        assert not (tmp_path / "merged/manifest.json").exists()
    else:
        assert next(iter(TTSDataset(out, batch_size=2)))["codes"].shape == (2, 2, 9)


def test_a_dataset_whose_rows_differ_already_is_named_by_the_loader_and_not_published_again(tmp_path, monkeypatch):
    source, flags = with_codes(tmp_path, "a", (2, 5), (4,))
    assert (
        "a.txt:2 (a1.wav) has codes:npy with 1 axis" in convert(source, out=tmp_path / "x", flags=flags, code=1).stderr
    )
    with monkeypatch.context() as patch:  # as earlier releases did
        patch.setattr("ttsstream_shard.build.record.describe_columns", lambda _: "")
        patch.setattr("ttsstream_shard.build.record.merge_columns", lambda first, _: first)
        convert(source, out=tmp_path / "mixed", flags=flags)

    with pytest.raises(DataError, match=r"codes has \d ax[ie]s for a"):
        next(iter(TTSDataset(tmp_path / "mixed", batch_size=2)))
    assert "rows differ" in convert(tmp_path / "mixed", out=tmp_path / "again", code=1).stderr
