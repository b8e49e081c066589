"""New versions from changed lists, and deleting old ones."""

import json
import shutil

import pytest

from tests.helpers import (
    assert_same_batches,
    call,
    catalog,
    convert,
    files,
    manifest,
    stored_ids,
    valid_keys,
    write_tone,
)
from ttsstream import StorageError, TTSDataset, TTSLoader
from ttsstream.cli.main import app
from ttsstream.sample_corpus.speech import write_corpus

KEPT = ("idx", "key", "split", "corpus")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("update")
    convert(
        write_corpus(folder / "list.txt", 24, syllables=(2, 5)),
        out=folder / "out",
        flags="--val 0.2 --shard-size 200KB",
    )
    return folder


@pytest.fixture
def home(original, tmp_path):
    return shutil.copytree(original, tmp_path / "home")


def rows_of(home):
    return [line.split("|") for line in (home / "list.txt").read_text().splitlines()]


def write(path, rows):
    path.write_text("".join("|".join(row) + "\n" for row in rows))
    return path


def loaded(url, **options):
    data = TTSDataset(url, split="all", batch_size=1, **options)
    return {batch["keys"][0]: batch for batch in data}


def test_an_update_writes_only_what_changed_and_keeps_every_id(home):
    url, rows = home / "out", rows_of(home)
    before, old, old_manifest, old_batches = files(url), catalog(url), manifest(url), loaded(url)
    old_speakers = stored_ids(url)["speakers"]
    rows[1][1], rows[2][2] = "ba ba", "aaron"
    write_tone(home / rows[3][0], 0.7)
    rows.insert(0, [write_tone(home / "new.wav").name, "ha", "aaron", "neutral", "0.5"])
    (home / "remove.txt").write_text(f"{old[5]['key']}\n{'|'.join(rows[7])}\n")

    convert(write(home / "list.txt", rows), out=url, flags=f"--update --remove {home / 'remove.txt'}")

    new, tables, batches = {entry["idx"]: entry for entry in catalog(url)}, stored_ids(url), loaded(url)
    assert sorted(new) == [*range(5), *range(7, 25)] and new[24]["audio"] == "new.wav"
    assert all(new[e["idx"]][name] == e[name] for e in old if e["idx"] in new for name in KEPT)
    assert (new[1]["text"], new[2]["speaker"], new[3]["seconds"]) == ("ba ba", "aaron", 0.7)
    assert tables["speakers"] == old_speakers | {"aaron": len(tables["speakers"]) - 1}
    assert tables["symbols"] == [*old_manifest["tables"]["symbols"], "b"]
    assert {name for name in before if files(url)[name] != before[name]} == {"manifest.json"}
    written = [shard for shard in manifest(url)["shards"] if shard["name"] not in before]
    old_numbers = {shard["name"].partition("-")[0] for shard in old_manifest["shards"]}
    packed = [shard for shard in written if shard["name"].partition("-")[0] not in old_numbers]
    assert sum(shard["samples"] for shard in packed) == 4
    assert len(written) - len(packed) <= 2  # the shards of the two removed rows
    untouched = [entry["key"] for idx, entry in new.items() if idx not in (1, 2, 3, 24)]
    assert_same_batches([batches[key] for key in untouched], [old_batches[key] for key in untouched])
    assert batches.keys() == {entry["key"] for entry in new.values()}
    assert_same_batches(*(list(each.values()) for each in (loaded(url, version=old_manifest["version"]), old_batches)))

    after = files(url)
    assert (
        "Nothing has changed"
        in convert(home / "list.txt", out=url, flags=f"--update --remove {home / 'remove.txt'}").stdout
    )
    assert files(url) == after


@pytest.mark.parametrize("audio", ["there", "gone"])
def test_a_short_list_of_another_name_corrects_rows_and_keeps_their_labels(home, audio):
    old = catalog(home / "out")
    fixes = write(home / "fixes.txt", [[row[0], "So it is."] for row in rows_of(home)[:2]])
    if audio == "gone":
        shutil.rmtree(home / "wavs")

    convert(fixes, out=home / "out", flags="--update")

    assert catalog(home / "out") == [e | {"text": "So it is.", "cleaned": "So it is."} for e in old[:2]] + old[2:]


def test_another_corpus_with_the_same_paths_is_added_only_when_told(home):
    other = write_corpus(home / "other/list.txt", 3, syllables=(2, 5), seed=9).rename(home / "other/second.txt")

    assert "a new name to add" in convert(other, out=home / "out", flags="--update", code=2).stderr
    convert(other, out=home / "out", flags="--update --corpus second")

    assert [entry["key"] for entry in catalog(home / "out")[24:]] == [f"wavs_list000{n}-2" for n in range(3)]
    (home / "remove.txt").write_text("wavs/list0001.wav")
    assert (
        "Give key=KEY, the whole row"
        in convert(out=home / "out", flags=f"--update --remove {home / 'remove.txt'}", code=1).stderr
    )


def voice(home, name, hertz, texts=("One it is.", "Two it is.")):
    for number in range(2):
        write_tone(home / name / f"{number}.wav", hertz=hertz + number)
    return write(home / name / "train.txt", [[str(number), text] for number, text in enumerate(texts)])


@pytest.mark.parametrize(
    ("flags", "texts", "speakers"),
    [
        ("--speaker bob", ("Three it is.", "Four it is."), ["anna", "anna", "bob", "bob"]),
        ("--speaker bob", ("One it is.", "Two it is."), None),
        ("", ("Three it is.", "Four it is."), None),
        ("--speaker anna", ("One it is.", "Two it is."), ["anna", "anna"]),
        ("--corpus train", ("Three it is.", "Four it is."), ["anna", "anna"]),
    ],
)
def test_other_audio_under_a_known_path_replaces_a_row_only_if_it_must_be_meant_to(tmp_path, flags, texts, speakers):
    convert(voice(tmp_path, "anna", 200), out=tmp_path / "out", flags="--speaker anna")

    convert(
        voice(tmp_path, "bob", 100, texts), out=tmp_path / "out", flags=f"--update {flags}", code=0 if speakers else 2
    )

    assert [entry["speaker"] for entry in catalog(tmp_path / "out")] == (speakers or ["anna", "anna"])


def test_rows_for_a_known_corpus_get_its_labels_however_their_paths_are_spelled(tmp_path):
    convert(voice(tmp_path, "anna", 200), out=tmp_path / "out", flags="--speaker thorsten --language de_DE")
    write_tone(tmp_path / "new.wav")

    more = write(tmp_path / "more.txt", [["new.wav", "It is new."], ["anna/1.wav", "Two, it is."]])
    convert(more, out=tmp_path / "out", flags="--update --corpus train")

    assert [(entry["text"], entry["speaker"], entry["language"]) for entry in catalog(tmp_path / "out")] == [
        (text, "thorsten", "de_DE") for text in ("One it is.", "Two, it is.", "It is new.")
    ]


@pytest.mark.parametrize(
    ("line", "flags", "key"),
    [
        ("1|Four it is.", "", "1-2"),
        ("1", "--corpus bob-train", "1-2"),
        ("1-2", "", "1-2"),
        ("0|1.wav|Two it is.", "", "1"),
        ('{"audio_filepath": "0.wav", "text": "Three it is."}', "", "0-2"),
        ("1", "", None),
        ("0, sir.wav|One it is.", "", None),
    ],
)
def test_remove_takes_the_row_that_is_meant_or_none(tmp_path, line, flags, key):
    url, flags = tmp_path / "out", f"--update --remove {tmp_path / 'remove.txt'} {flags}"
    convert(voice(tmp_path, "anna", 200), voice(tmp_path, "bob", 100, ("Three it is.", "Four it is.")), out=url)
    (tmp_path / "remove.txt").write_text(line)

    for _ in range(2):  # as after a kill
        convert(out=url, flags=flags, code=0 if key else 1)

        assert {"0", "1", "0-2", "1-2"} - {entry["key"] for entry in catalog(url)} == {key} - {None}


def test_an_update_needs_the_datasets_own_columns(tmp_path):
    source = voice(tmp_path, "anna", 200)
    styled = write(source.with_name("styled.txt"), [["0", "One it is.", "calm"]])
    convert(styled, out=tmp_path / "out", flags="--columns audio,text,style:text --corpus train")

    assert "'style:text'" in convert(source, out=tmp_path / "out", flags="--update", code=2).stderr


def test_the_rows_of_a_lost_shard_can_be_removed(home):
    url = home / "out"
    keys = {entry["key"] for entry in catalog(url)}
    shard = next(path for path in url.glob("shards/*") if f"{catalog(url)[0]['key']}.".encode() in path.read_bytes())
    lost = {key for key in keys if f"{key}.".encode() in shard.read_bytes()}
    shard.unlink()
    (home / "remove.txt").write_text("\n".join(lost))

    convert(out=url, flags=f"--update --remove {home / 'remove.txt'}")

    assert loaded(url).keys() == keys - lost
    call(app, "verify", url)


def test_a_bad_replacement_leaves_the_old_row(home):
    old, rows = catalog(home / "out"), rows_of(home)
    (home / rows[0][0]).write_text("damaged")
    rows[1][1] = "so"

    assert "1 unreadable audio" in convert(write(home / "list.txt", rows), out=home / "out", flags="--update").stdout
    assert catalog(home / "out")[0] == old[0] and catalog(home / "out")[1]["text"] == "so"


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--update --config radmmm", 2, "cannot change f0.flavor"),
        ("--update --set mel.n_mels=40", 2, "cannot change mel.n_mels"),
        ("--update --overwrite", 2, "one of them"),
        ("--remove {home}/typo.txt", 2, "Add --update"),
        ("--update --remove {home}/typo.txt", 1, "typo.txt:2: the dataset has no such row"),
        ("--update --remove {home}/list.txt", 1, "would remove every row"),
        ("--update --out {home}/nothing", 1, "There is no dataset"),
    ],
)
def test_a_wrong_update_changes_nothing(home, flags, code, message):
    (home / "typo.txt").write_text("wavs/list0001.wav\nwavs/lst0002.wav\n")
    before = files(home)

    assert message in convert(home / "list.txt", out=home / "out", flags=flags.format(home=home), code=code).stderr
    assert files(home) == before


def test_an_update_in_parts_equals_one_run(home):
    more, copy = (
        write_corpus(home / "more.txt", 12, syllables=(2, 5), seed=1),
        shutil.copytree(home / "out", home / "b"),
    )
    convert(more, out=copy, flags="--update --shard-size 100KB")

    for flags in ("--part 0/2", "--part 1/2", "--finalize"):
        convert(more, out=home / "out", flags=f"--update --shard-size 100KB {flags}")

    assert files(home / "out") == files(copy)
    assert "val" in {entry["split"] for entry in catalog(copy)[24:]}  # by the fraction of the first run


def test_a_job_resumes_on_its_own_version_or_moves_when_told(home):
    def loader():
        return TTSLoader(TTSDataset(home / "out", batch_size=4))

    job = loader()
    job.set_epoch(2)
    batches = iter(job)
    next(batches)
    state = job.state_dict()
    convert(write_corpus(home / "more.txt", 6, syllables=(2, 5), seed=1), out=home / "out", flags="--update")
    stays, moves = loader(), loader()
    everything = sorted(valid_keys(moves.dataset))

    stays.load_state_dict(state)
    moves.load_state_dict(state, keep_version=False)

    assert_same_batches(list(stays), list(batches))
    assert (moves.epoch, moves.dataset.version) == (2, manifest(home / "out")["version"])
    assert sorted(valid_keys(moves)) == everything and any("more" in key for key in everything)


def test_prune_deletes_only_the_named_versions_and_what_only_they_use(home):
    url, versions = home / "out", [manifest(home / "out")["version"]]
    for flags in ("--overwrite --config radmmm", "--update"):
        convert(write_corpus(home / "list.txt", 4 * len(versions), syllables=(2, 5)), out=url, flags=flags)
        versions.append(manifest(url)["version"])
    strangers = ["notes.txt", "shards/mine.tar", "versions/notes.json", "shards/000007-0123456789abcdef.tar"]
    for name in strangers:
        (url / name).write_text("not part of any version")
    before, expected = files(url), list(loaded(url).values())

    assert "the latest version" in call(app, "prune", url, versions[0], versions[2], code=2).stderr
    assert "has no version" in call(app, "prune", url, "../manifest", code=2).stderr
    assert all(version in call(app, "prune", url).stdout for version in versions)
    planned = json.loads(call(app, "prune", url, *versions[:2], "--dry-run", "--json").stdout)
    assert files(url) == before
    call(app, "prune", url, *versions[:2])

    latest = manifest(url)
    tables = [latest[name] for name in ("index", "catalog", "speakers", "speaker_emotions")]
    tables.append(latest["columns"]["measures-1"]["index"])
    needed = {entry["name"] for entry in (*latest["shards"], *tables)}
    assert {name for name in files(url) if name.endswith((".tar", ".parquet"))} == needed | {*strangers[1::2]}
    assert before.keys() - files(url).keys() == {*planned["files"], *(f"versions/{v}.json" for v in versions[:2])}
    assert_same_batches(list(loaded(url).values()), expected)
    with pytest.raises(StorageError, match="There is no version"):
        loaded(url, version=versions[0])
    call(app, "prune", url, "--unused")
    assert [(url / name).exists() for name in strangers] == [True, True, True, False]
