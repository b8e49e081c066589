"""Small files that claim or unfold to far too much get a quick refusal that names the limit."""

import gzip
import json
import multiprocessing
import resource
import tarfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from tests.helpers import catalog, convert, rejected, run, write_tone
from tests.shard.samples import tar_of
from tests.train.runs import train
from ttsstream.storage.store import Store
from ttsstream.utils.documents import parse_json, parse_yaml
from ttsstream_train.folder import Log, read_record

MORE_BYTES, CPU_SECONDS = 2**29, 30
NESTED = {"lists": "[" * 5000 + "]" * 5000, "maps": '{"a":' * 5000 + "1" + "}" * 5000, "few": "[" * 400 + "]" * 400}
ALIASES = {
    "lists": "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
    "merges": "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(9)),
    "chain": "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(1200)),
    "loop": "a9: &a9 [*a9]\n",
}


def _cap():
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MORE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)


def _output(command, *arguments, **options):
    return getattr(done := command(*arguments, **options), "output", done)


@pytest.fixture
def capped(corpus):
    """Run a command in a process of its own with little more memory and time. The corpus has compiled the kernels."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), initializer=_cap) as pool:
        yield lambda *arguments, **options: pool.submit(_output, *arguments, **options).result()


def flac_claiming(path, seconds, channels, rate):
    soundfile.write(path, np.full((5000, channels), 0.1), rate)
    data = bytearray(path.read_bytes())
    data[22:26] = (seconds * rate).to_bytes(4, "big")
    path.write_bytes(data)
    return bytes(data)


def test_audio_that_claims_too_many_samples_is_rejected_from_its_header(capped, tmp_path):
    wide, good = flac_claiming(tmp_path / "wide.flac", 599, 8, 655_350), write_tone(tmp_path / "good.wav")
    flac_claiming(tmp_path / "within.flac", 599, 2, 192_000)  # the limit, but not the memory
    entries = [{"audio_filepath": name, "text": "ha"} for name in ("wide.flac", "wide.flac", "within.flac", good.name)]
    entries[0] |= {"duration": 599}
    entries[1] |= {"offset": 1, "duration": 500}
    (tmp_path / "list.json").write_text("\n".join(map(json.dumps, entries)))
    (tmp_path / "more.tar").write_bytes(tar_of({"a.flac": wide, "a.txt": b"ha"}))

    capped(convert, tmp_path / "list.json", tmp_path / "more.tar", out=tmp_path / "out")

    assert [row["reason"] for row in rejected(tmp_path / "out")] == ["too long"] * 4
    assert ["limit of 268,435,456" in row["detail"] for row in rejected(tmp_path / "out")] == [True, True, False, True]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_tar_whose_header_claims_gigabytes_is_refused(capped, tmp_path, pack):
    first = tar_of({"a.txt": b"ha"})[:2048]
    for kind in (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
        header = tarfile.TarInfo("header")
        header.type, header.size = kind, 8 * 10**9
        for before in (b"", first):
            (tmp_path / "a.tar").write_bytes(pack(before + header.tobuf(tarfile.GNU_FORMAT) + bytes(9999)))

            said = capped(convert, tmp_path / "a.tar", out=tmp_path / "out", code=1)

            assert f"a.tar: the header at byte {len(before):,} claims 8,000,000,000 bytes, and the limit is" in said


def test_a_tar_that_points_back_at_itself_is_refused(capped, tmp_path):
    member = tarfile.TarInfo("README")
    member.pax_headers = {"size": "-1536"}
    (tmp_path / "a.tar").write_bytes(tar_of({"a.txt": b"ha"})[:2048] + member.tobuf() + bytes(9999))

    assert "a.tar" in capped(convert, tmp_path / "a.tar", out=tmp_path / "out", code=1)


@pytest.mark.parametrize(
    "pattern",
    [
        "a-{0..999999999}.tar",
        "{0..999}/{0..999}/{0..999}.parquet",
        "{a,{b,c{1..1000000000}}}.txt",
        "{a,b}" * 30,
        "{a..z}" * 7,
    ],
    ids=["range", "product", "nested", "alternatives", "letters"],
)
def test_a_pattern_of_a_billion_names_is_refused_without_being_expanded(capped, few_clips, tmp_path, pattern):
    as_source = capped(convert, pattern, out=tmp_path / "out", code=2)
    as_held_out = capped(convert, few_clips, out=tmp_path / "out", flags=f"--val {pattern}", code=2)

    assert "more names than the limit of 100,000" in as_source
    assert "more names than the limit of 100,000" in as_held_out


def _one_list(values):
    return pa.ListArray.from_arrays([0, len(values)], values)


def _repeat_text(count, length):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int8), ["a" * length])


HUGE_COLUMNS = {
    "samples": lambda: pa.StructArray.from_arrays([_one_list(np.zeros(10**7, np.int8)), [16000]], ["array", "sr"]),
    "arrays in many rows": lambda: pa.FixedSizeListArray.from_arrays(np.zeros(10**7, np.int8), 1000),
    "a text in many rows": lambda: _repeat_text(10_000, 2**20),
    "a text in one list": lambda: _one_list(_repeat_text(10_000, 2**20)),
    "rows": lambda: pa.nulls(10**7),
}


@pytest.mark.parametrize("column", HUGE_COLUMNS)
@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_a_tiny_table_with_a_huge_column_is_refused_before_it_is_decoded(capped, tmp_path, form, column):
    table, path = pa.table({"audio": HUGE_COLUMNS[column]()}), tmp_path / f"a.{form}"
    if form == "parquet":
        pq.write_table(table, path, compression="zstd", store_schema=False, write_statistics=False)
    else:
        with pa.ipc.new_stream(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(table)

    said = capped(convert, path, out=tmp_path / "out", flags="--no-text", code=1)

    assert "over the limit of 1,000 times its" in said


def test_arrow_buffers_that_claim_gigabytes_are_not_unpacked(capped, tmp_path):
    table, path = pa.table({"audio": [bytes(123_456)]}), tmp_path / "a.arrow"
    with pa.ipc.new_stream(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    before, _, after = path.read_bytes().rpartition((123_456).to_bytes(8, "little"))
    path.write_bytes(before + (10**10).to_bytes(8, "little") + after)

    assert "over the limit of" in capped(convert, path, out=tmp_path / "out", code=1)


def test_an_endless_word_is_rejected_and_the_longest_allowed_ones_take_no_time(capped, tmp_path):
    words = ["a" * 99_000, "7" * 99_000, "a7" * 49_500, "$" + "1," * 49_000, "7" * 99_000 + "x", "語" * 9000]
    allowed = [" ".join([word] * 9) for word in ("a" * 10_000, "1" * 9999 + "-", "A" * 10_000, "1x" * 5000)]
    rows = [f"{write_tone(tmp_path / f'{n}.wav').name}|{text}|anna" for n, text in enumerate([*words, *allowed, "ha"])]
    (tmp_path / "list.txt").write_text("\n".join(rows), "utf-8")

    flags = "--set text.cleaner=english --columns audio,text,speaker"
    capped(convert, tmp_path / "list.txt", out=tmp_path / "out", flags=flags)

    limited = ["10,000 characters without a space" in row["detail"] for row in rejected(tmp_path / "out")]
    assert limited == [True] * len(words)


@pytest.mark.parametrize("word", ["7" * 99_000 + " x", "a.pt/" + "mel/" * 24_000], ids=lambda w: w[:4])
def test_an_endless_word_in_any_column_takes_no_time_to_recognize(capped, few_clips, tmp_path, word):
    rows = few_clips.read_text()
    few_clips.write_text(
        f"{word}|ha|alto|neutral|1\n{rows}wavs/few0000.wav|{word}|alto|sad|1\na.wav|ha|alto|sad|{word}"
    )

    capped(convert, few_clips, out=tmp_path / "out")

    assert [row["text"] for row in catalog(tmp_path / "out")][6:] == [word]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("content", [*NESTED.values(), *ALIASES.values()], ids=[*NESTED, *ALIASES])
def test_yaml_that_is_too_deep_or_unfolds_too_far_is_refused_wherever_it_is_read(capped, corpus, tmp_path, content):
    is_flow, path = content[0] != "a", tmp_path / "file.yaml"
    path.write_text(content if is_flow else f"{content}select: {{speakers: *a9}}\n")
    source, out = corpus.sources[0], tmp_path / "out"
    settings = [f"speakers.ids={path}", *[f"select.speakers={content}"] * is_flow]

    said = [capped(convert, path, out=out, code=2), capped(convert, source, out=out, flags=f"--config {path}", code=2)]
    for setting in settings:
        said.append(capped(convert, source, out=out, flags=f"--set {setting}", code=2))
        said.append(capped(run, "ttsstream", "plan", corpus.url, "--batch-size", 2, "--set", setting, code=2))
        said.append(capped(train, corpus.url, tmp_path / "run", f"--set {setting}", code=2))

    assert all("the limit of" in each for each in said), said


@pytest.mark.parametrize("content", NESTED.values(), ids=NESTED)
def test_json_that_is_too_deep_is_refused_wherever_it_is_read(capped, tmp_path, content):
    clip = write_tone(tmp_path / "a.wav")
    rows = ['{"audio_filepath": "a.wav", "text": "ha"}', f'{{"audio_filepath": "a.wav", "text": "so", "x": {content}}}']
    (tmp_path / "list.json").write_text("\n".join(rows))
    (tmp_path / "a.tar").write_bytes(tar_of({"a.wav": clip.read_bytes(), "a.json": rows[1].encode()}))
    (path := tmp_path / "run.json").write_text(content + "\n")

    capped(convert, tmp_path / "list.json", tmp_path / "a.tar", out=tmp_path / "out")
    said = [row["detail"] for row in rejected(tmp_path / "out")]
    said.append(capped(convert, tmp_path / "list.json", out=tmp_path / "b", flags=f"--set text.symbols={path}", code=2))

    assert ["limit of 100 levels" in each for each in said] == [True] * 3
    assert "no such row" in capped(convert, out=tmp_path / "out", flags=f"--update --remove {path}", code=1)
    assert capped(read_record, Store(tmp_path)) == {}
    capped(Log, str(path), 5)
    assert path.read_text() == ""


def test_what_is_within_the_limits_is_read():
    deepest = "[" * 100 + "]" * 100
    names = [f"speaker-{number}" for number in range(1000)]

    assert parse_json(deepest) == parse_yaml(deepest) == json.loads(deepest)
    assert parse_yaml(f"[&a {json.dumps(names)}, {'*a, ' * 50}]") == [names] * 51
    for parse in (parse_json, parse_yaml):
        with pytest.raises(ValueError, match="100 levels"):
            parse(f"[{deepest}]")
