import shutil

import pytest

from tests.helpers import valid_keys
from tests.tokens import convert_tokens, damage, number_in, token_rows
from ttsstream import DataError, Sampling, SettingsError, TTSDataset, TTSLoader
from ttsstream_shard import convert, derive

ROWS = {row["id"]: row for row in token_rows()}
OWN = {"reference.from": "prompt"}


def pairs(url, overrides, epochs=1, **options):
    loader = TTSLoader(TTSDataset(url, batch_size=16, overrides={"reference.fields": ["codes"]} | overrides, **options))
    batches = [batch for _ in range(epochs) for batch in loader]
    references = valid_keys({"keys": batch["reference_keys"], "valid": batch["valid"]} for batch in batches)
    return list(zip(valid_keys(batches), references, strict=True))


@pytest.mark.parametrize("by", [["session"], ["take"], ["speaker", "take"]])
def test_a_reference_is_another_row_of_the_group(tokens, by):
    drawn = pairs(tokens, {"reference.by": by}, epochs=2)
    assert all(key != other and all(ROWS[key][name] == ROWS[other][name] for name in by) for key, other in drawn)
    assert len(set(drawn)) > 400
    assert any(ROWS[key]["speaker"] != ROWS[other]["speaker"] for key, other in drawn) == ("speaker" not in by)


def test_groups_end_at_their_corpus_and_an_empty_value_is_no_group(tokens, tmp_path):
    other = convert_tokens(tmp_path, token_rows(20, 1, "read"), "read")
    assert all(key[:4] == reference[:4] for key, reference in pairs([tokens, other], {"reference.by": "session"}))

    derive(other, {"room": lambda utterance: "hall" if utterance["idx"] < 10 else ""})
    drawn = pairs(other, {"reference.by": "room"})
    assert sorted(number_in(key) for key, _ in drawn) == list(range(10))
    assert all(key != reference and number_in(reference) < 10 for key, reference in drawn)


def test_segments_can_refer_to_their_own_recording(few_clips, tmp_path):
    files = sorted(few_clips.parent.rglob("*.wav"))[:3]
    rows = [{"audio": str(file), "text": "a", "start": at, "end": at + 0.15} for file in files for at in (0, 0.15)]
    convert(rows, tmp_path / "out")
    only = {"batch.fields": ["audiopaths"], "reference.fields": ["audiopaths"], "reference.by": "audio"}
    [batch] = TTSDataset(tmp_path / "out", batch_size=6, overrides=only)
    assert batch["audiopaths"] == batch["reference_audiopaths"] and (batch["idx"] // 2).unique().numel() == 3
    assert all(key != other for key, other in zip(batch["keys"], batch["reference_keys"], strict=True))


def test_each_row_gets_its_own_choice_even_if_that_is_not_selected(tokens):
    assert sorted(pairs(tokens, OWN)) == [(key, row["prompt"]) for key, row in ROWS.items()]
    assert pairs(tokens, OWN | {"select.keys": ["talk0007"]}) == [("talk0007", "talk0008")]
    data = TTSDataset(tokens, batch_size=1, overrides=OWN | {"reference.fields": ["codes"], "select.limit": 1})
    assert (data.utterance("talk0011")["reference_codes"] == ROWS["talk0012"]["codes"]).all()


@pytest.mark.parametrize("setting", ["select.exclude_keys", "select.skip_keys"])
def test_a_clip_that_is_kept_out_does_not_come_as_a_chosen_reference(tokens, setting):
    assert ROWS.keys() - dict(pairs(tokens, OWN | {setting: ["talk0008"]})).keys() == {"talk0007", "talk0008"}


def test_a_held_out_clip_is_no_reference_in_training(tmp_path):
    url = convert_tokens(
        tmp_path, (row | {"split": "val" if row["id"] == "talk0008" else "train"} for row in token_rows(20))
    )
    assert {*dict(pairs(url, OWN))} == {*list(ROWS)[:20]} - {"talk0007", "talk0008"}
    assert pairs(url, OWN, split="val") == [("talk0008", "talk0009")]


def test_val_rows_get_no_test_clips_and_no_row_gets_a_clip_of_weight_0(tokens, tmp_path):
    splits = {"talk0006": "val", "talk0007": "val", "talk0008": "test"}
    url = convert_tokens(tmp_path, (row | {"split": splits.get(row["id"], "train")} for row in token_rows(20)))
    assert pairs(url, OWN, split="val") == [("talk0006", "talk0007")]

    drawn = pairs(tokens, OWN, sampling=Sampling(by="speaker", weights={"talk-voice0": 0}))
    assert "talk-voice0" not in {ROWS[key]["speaker"] for pair in drawn for key in pair}


def test_a_dataset_that_stores_its_choice_of_references_can_be_derived_from(tmp_path):
    url = convert_tokens(tmp_path, token_rows(5), overrides=OWN | {"reference.fields": ["codes"]})
    derive(url, {"first": lambda utterance: utterance["codes"][0]})
    assert dict(pairs(url, {}))["talk0001"] == "talk0002"


def test_a_row_whose_chosen_reference_is_damaged_gets_no_other(tokens, tmp_path):
    url = shutil.copytree(tokens, tmp_path / "copy")
    damage(url, "talk0008")
    with pytest.raises(DataError, match="talk0008"):
        pairs(url, OWN)
    expected = [(key, row["prompt"]) for key, row in ROWS.items() if key not in ("talk0007", "talk0008")]
    assert sorted(pairs(url, OWN, on_error="skip")) == expected


def test_a_prompt_is_cropped_anew_in_each_epoch(tokens):
    overrides = OWN | {"reference.fields": ["codes"], "reference.max_seconds": 0.4}
    data, starts = TTSDataset(tokens, batch_size=1, overrides=overrides), set()
    whole = ROWS["talk0001"]["codes"]
    for epoch in range(5):
        data.set_epoch(epoch)
        crop = data.utterance("talk0000")["reference_codes"]
        [start] = [at for at in range(whole.shape[1] - 19) if (whole[:, at : at + 20] == crop).all()]
        starts.add(start)
    assert len(starts) > 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"reference.from": "session"}, r"the session of talk\d+ .* names no single utterance .* 399 more"),
        ({"reference.from": "take"}, "'take', which is no text"),
        ({"reference.by": "audio"}, "leaves 400 of 400 selected utterances alone"),
        ({"reference.by": "sesion"}, "no text or number of .*'session'"),
        ({"reference.by": "session"} | OWN, "make one of them null"),
        (OWN | {"reference.fields": None}, "reference.from is set, but no reference.fields"),
    ],
)
def test_a_wrong_column_is_refused(tokens, overrides, message):
    with pytest.raises(SettingsError, match=message):
        pairs(tokens, overrides)
