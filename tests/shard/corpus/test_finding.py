"""How clips and transcripts are found, on disks and in stores, and what the user is told about a source."""

import functools
import http.server
import threading

import fsspec
import pytest
import soundfile

from tests.helpers import files, rejected
from tests.shard.corpora import OUT, RATE, rows_in, samples, take, write_files


def test_a_name_that_fits_two_files_is_never_guessed(here):
    write_files(here, {"ana/1.wav": 0, "ana/2.wav": 1, "ben/2.wav": 2, "list.txt": "1|It is one.\n2|It is two."})

    take("list.txt", flags="--speaker {folder}")

    assert rows_in("speaker") == [(0, "ana")]
    assert "matches 'ana/2.wav', 'ben/2.wav'" in rejected(OUT)[0]["detail"]


@pytest.mark.parametrize("start", ["", "/home/old/", "C:\\Data\\"])
def test_a_missing_clip_never_gets_a_namesake(here, start):
    listed = ["ana/1.wav", "ana/2.wav", "ben/3.wav", "ben/1.wav", "ana/4.wav", "gone/2.wav", "gone/4.wav"]
    write_files(here, {"ana/1.wav": 0, "ana/2.wav": 1, "ben/3.wav": 2, "ben/4.wav": 3})
    write_files(here, {"list.txt": "".join(f"{start}{path}|It is text.\n" for path in listed)})

    take("list.txt", flags="--speaker one")

    assert rows_in() == [(0,), (1,), (2,)]
    assert [row["line"] for row in rejected(OUT)] == [4, 5, 6, 7]


def test_many_speakers_may_number_their_clips_alike(here):
    write_files(here, {f"s{n}/wav/1.wav": n for n in range(20)})
    write_files(here, {"list.txt": "".join(f"/old{n}/s{n}/wav/1.wav|It is text.\n" for n in (3, 19, 20))})

    take("list.txt", flags="--speaker one")

    assert rows_in() == [(3,), (19,)]


def test_a_folder_names_the_lists_further_down(here):
    write_files(here, {"c/README.txt": "Hello", "c/lists/en/all.tsv": "a\tOne.", "c/wavs/a.wav": 0})

    assert "the lists 'lists/en/all.tsv': give those, as in ttsstream-shard c/lists" in take("c", code=1).stderr


@pytest.mark.parametrize("source", ["c", "c/wav", "c/wav/*/*.wav"])
def test_transcripts_are_found_in_a_folder_beside_the_audios(here, source):
    write_files(here / "c", {"wav/ana/1.wav": 0, "wav/ben/1.wav": 1, "wav/ben/2.wav": 2, "wav/eve/1.wav": 3})
    write_files(here / "c", {"txt/ana/1.txt": "One.", "txt/ben/1.TXT": "Two.", "txt/ana/2.txt": "Hers."})

    take(source, flags="--speaker {folder}")

    assert rows_in("text") == [(0, "One."), (1, "Two.")]


@pytest.mark.parametrize("encoding", ["gbk", "utf-16-le"])
@pytest.mark.parametrize("name", ["1.txt", "chapter.trans.txt"])
def test_one_transcript_that_does_not_decode_stops_the_conversion_of_its_folder(here, name, encoding):
    texts = {"0.txt": "谢谢", "1.txt": "今天 so far"} if name == "1.txt" else {name: "0 谢谢\n1 今天 so far"}
    write_files(here / "c", {"0.wav": 0, "1.wav": 1} | {name: text.encode(encoding) for name, text in texts.items()})

    message = take("c", code=1).stderr
    take("c", flags=f"--encoding {encoding}")

    assert ".txt is not UTF-8" in message
    assert "--encoding" in message
    assert rows_in("text") == [(0, "谢谢"), (1, "今天 so far")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a|One.;\nb|Two.;\nc|Three.;", "spreadsheet"),
        ("a|One|ana,\nb|Two|ana,\nc|Three|ana,", "spreadsheet"),
        ("a\t;One\nb\t;Two", "spreadsheet"),
        ("a|Za?ó?? g??l? ja??\nb|Dzi?kuj? bardzo", "question marks"),
    ],
)
def test_a_spreadsheets_damage_is_named(here, content, cause):
    assert cause in take(write_files(here, {"list.txt": content}) / "list.txt", code=1).stderr


def test_texts_may_end_in_commas_and_ask_twice(here):
    texts = ["Printing, in the sense,", "with which we are,", "What?? No.", "concerned, differs, from,", "most"]
    write_files(
        here, {"list.txt": "".join(f"{n}|{t}\n" for n, t in enumerate(texts))} | {f"{n}.wav": n for n in range(5)}
    )

    take("list.txt", flags="--strict")

    assert rows_in("text") == list(enumerate(texts))


@pytest.mark.parametrize("other", ["audio_name,wavs/a1.wav", "audio_id,x7", "reference,wavs/b.wav", "was,old.mp3"])
def test_ids_that_are_their_files_names_keep_giving_the_keys(here, other):
    write_files(
        here, {"list.csv": "id,{},text\na1,{},One.\n".format(*other.split(",")), "wavs/a1.wav": 0, "wavs/b.wav": 1}
    )

    take("list.csv")

    assert rows_in("key") == [(0, "a1")]


def test_the_summary_names_what_went_unused_or_is_probably_not_meant(here):
    write_files(
        here, {"list.csv": "audio,text,Gender,lang\nana/1.wav,One.,f,en\nben/1.wav,Two.,m,en_US", "ana/1.wav": 0}
    )
    (here / "ben").mkdir()
    soundfile.write("ben/1.wav", samples(1) / 10, RATE)

    summary = take("list.csv", flags="--one-per-file --language de --speaker one").stdout

    for words in ("'Gender' in list.csv", "--one-per-file, --language", "en and en_US"):
        assert words in summary
    assert "all from -33 to -13 (--set audio.rms_db" in summary


REMOTE = {
    "lj/metadata.csv": "a|It is one.\nb|It is two.\n/etc/hostname|It is local.",
    "lj/wavs/a.wav": 0,
    "lj/wavs/b.flac": 1,
    "folder/x/a.wav": 0,
    "folder/x/a.txt": "It is one.",
    "folder/x/b.wav": 1,
    "folder/x/b.lab": "It is two.",
    "kaldi/wav.scp": "r audio/r.wav",
    "kaldi/audio/r.wav": 9,
    "kaldi/segments": "a r 0 0.8\nb r 0.2 1.05",
    "kaldi/text": "a It is one.\nb It is two.",
}


@pytest.mark.parametrize("source", ["lj", "l*/*.csv", "folder", "kaldi"])
def test_a_source_may_be_a_url(here, source):
    store, root = fsspec.filesystem("memory"), f"/{here.absolute().parent.name}"
    store.pipe({f"{root}/{name}": data for name, data in files(write_files(here / "made", REMOTE)).items()})
    try:
        take(f"memory://{root}/{source}")
    finally:
        store.rm(root, recursive=True)

    assert rows_in("text") == [(0, "It is one."), (1, "It is two.")]
    assert [row["reason"] for row in rejected(OUT)] == ["missing audio"] * source.startswith("l")


def test_a_list_at_the_top_of_a_store_reaches_no_local_file(here):
    clip, store = write_files(here, {"a.wav": 0}).absolute() / "a.wav", fsspec.filesystem("memory")
    store.pipe("/top/list.txt", f"{clip}|It is local.\n../..{clip}|So is this.".encode())
    try:
        assert "2 missing audio" in take("memory://top/list.txt", code=1).stderr
    finally:
        store.rm("/top", recursive=True)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["lj/metadata.csv", "folder", "kaldi"])
def test_workers_read_a_source_in_a_bucket(here, s3, source):
    url = f"s3://speech/sources-{here.absolute().parent.name}"
    fsspec.filesystem("s3", skip_instance_cache=True).put(f"{write_files(here / 'made', REMOTE)}/", url, recursive=True)

    take(f"{url}/{source}", flags="--workers 2")

    assert rows_in("text") == [(0, "It is one."), (1, "It is two.")]


@pytest.mark.slow
def test_a_list_and_its_clips_may_lie_on_a_web_server(here):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=write_files(here / "made", REMOTE))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            take(f"http://127.0.0.1:{server.server_port}/lj/metadata.csv")
        finally:
            server.shutdown()

    assert rows_in("text") == [(0, "It is one."), (1, "It is two.")]
