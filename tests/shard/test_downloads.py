"""Well-known corpora, laid out as they are downloaded, with the commands that the docs give for them."""

import re
import shlex

import pytest

from tests.helpers import ROOT
from tests.shard.corpora import rows_in, take, write_files

CV = "client_id\tpath\tsentence_id\tsentence\tup_votes\tlocale\n"
CORPORA = {
    "LJSpeech": (
        {"LJSpeech-1.1/metadata.csv": "LJ001-0001|In 1 year.|In one year.\n", "LJSpeech-1.1/wavs/LJ001-0001.wav": 0},
        [(0, "In one year.", "LJSpeech-1.1", "train")],
    ),
    "LibriTTS": (
        {
            "LibriTTS/train-clean-100/19/198/19_198_000000_000000.wav": 0,
            "LibriTTS/train-clean-100/19/198/19_198_000000_000000.normalized.txt": "One.",
            "LibriTTS/train-clean-100/19/198/19_198_000000_000000.original.txt": "1.",
            "LibriTTS/train-clean-100/19/198/19_198.trans.tsv": "19_198_000000_000000\t1.\tOne.",
            "LibriTTS/train-clean-100/26/495/26_495_000004_000000.wav": 1,
            "LibriTTS/train-clean-100/26/495/26_495_000004_000000.normalized.txt": "Two.",
        },
        [(0, "One.", "19", "train"), (1, "Two.", "26", "train")],
    ),
    "LibriSpeech": (
        {
            "LibriSpeech/train-clean-100/19/198/19-198-0000.flac": 0,
            "LibriSpeech/train-clean-100/19/198/19-198.trans.txt": "19-198-0000 NORTHANGER ABBEY\n",
            "LibriSpeech/train-clean-100/26/495/26-495-0000.flac": 1,
            "LibriSpeech/train-clean-100/26/495/26-495.trans.txt": "26-495-0000 IN SIXTEEN\n",
        },
        [(0, "NORTHANGER ABBEY", "19", "train"), (1, "IN SIXTEEN", "26", "train")],
    ),
    "VCTK": (
        {
            "VCTK-Corpus-0.92/speaker-info.txt": "ID AGE\np225 23\n",
            "VCTK-Corpus-0.92/txt/p225/p225_001.txt": "Please call.\n",
            "VCTK-Corpus-0.92/txt/p226/p226_001.txt": "Ask her.\n",
            "VCTK-Corpus-0.92/wav48_silence_trimmed/log.txt": "",
            "VCTK-Corpus-0.92/wav48_silence_trimmed/p225/p225_001_mic1.flac": 0,
            "VCTK-Corpus-0.92/wav48_silence_trimmed/p225/p225_001_mic2.flac": 5,
            "VCTK-Corpus-0.92/wav48_silence_trimmed/p226/p226_001_mic1.flac": 1,
            "VCTK-Corpus-0.92/wav48_silence_trimmed/p315/p315_001_mic1.flac": 6,
        },
        [(0, "Please call.", "p225", "train"), (1, "Ask her.", "p226", "train")],
    ),
    "MLS": (
        {
            "mls_german/metainfo.txt": "SPEAKER | GENDER\n",
            "mls_german/train/transcripts.txt": "10_20_000000\tes war einmal\n11_20_000000\tund dann\n",
            "mls_german/train/segments.txt": "10_20_000000\ta.mp3\t1.0\t2.0\n",
            "mls_german/train/audio/10/20/10_20_000000.flac": 0,
            "mls_german/train/audio/11/20/11_20_000000.flac": 1,
            "mls_german/dev/transcripts.txt": "12_30_000000\tam ende\n",
            "mls_german/dev/audio/12/30/12_30_000000.flac": 2,
        },
        [(0, "es war einmal", "10", "train"), (1, "und dann", "11", "train"), (2, "am ende", "12", "val")],
    ),
    "Common Voice": (
        {
            "cv-corpus/de/train.tsv": f'{CV}a1\tcv_1.mp3\t9f\t"Ja, gut.\t2\tde\nb2\tcv_2.mp3\t8e\tNein.\t2\tde\n',
            "cv-corpus/de/dev.tsv": f"{CV}c3\tcv_3.mp3\t7d\tDoch.\t2\tde\n",
            **{f"cv-corpus/de/clips/cv_{number + 1}.mp3": number for number in range(3)},
        },
        [(0, '"Ja, gut.', "a1", "train"), (1, "Nein.", "b2", "train"), (2, "Doch.", "c3", "val")],
    ),
    "JSUT": (
        {
            "jsut_ver1.1/basic5000/transcript_utf8.txt": "BASIC5000_0001:水を買う。\n",
            "jsut_ver1.1/basic5000/wav/BASIC5000_0001.wav": 0,
            "jsut_ver1.1/loanword128/transcript_utf8.txt": "LOANWORD128_001:ググる。\n",
            "jsut_ver1.1/loanword128/wav/LOANWORD128_001.wav": 1,
        },
        [(0, "水を買う。", "jsut", "train"), (1, "ググる。", "jsut", "train")],
    ),
    "AISHELL-3": (
        {
            "data_aishell3/spk-info.txt": "SSB0005\tB\tfemale\n",
            "data_aishell3/train/content.txt": "SSB00050001.wav\t广 guang3 州 zhou1\n",
            "data_aishell3/train/wav/SSB0005/SSB00050001.wav": 0,
            "data_aishell3/test/content.txt": "SSB06930002.wav\t武 wu3 术 shu4\n",
            "data_aishell3/test/wav/SSB0693/SSB06930002.wav": 1,
        },
        [(0, "广 guang3 州 zhou1", "SSB0005", "train"), (1, "武 wu3 术 shu4", "SSB0693", "test")],
    ),
    "CMU Arctic": (
        {
            "cmu_us_bdl_arctic/etc/txt.done.data": '( arctic_a0001 "Author, \\"etc.\\"" )\n',
            "cmu_us_bdl_arctic/wav/arctic_a0001.wav": 0,
            "cmu_us_bdl_arctic/orig/arctic_a0001.wav": 5,
            "cmu_us_slt_arctic/etc/txt.done.data": '( arctic_a0001 "Author." )\n',
            "cmu_us_slt_arctic/wav/arctic_a0001.wav": 1,
        },
        [(0, 'Author, "etc."', "cmu_us_bdl_arctic", "train"), (1, "Author.", "cmu_us_slt_arctic", "train")],
    ),
}


@pytest.mark.parametrize("name", CORPORA)
def test_the_documented_command_gives_the_right_speakers(name, here):
    files, expected = CORPORA[name]
    command = re.search(rf"^\| {name}\b[^|]*\| `(.*?)`", (ROOT / "docs/converting.md").read_text("utf-8"), re.M)
    write_files(here, files)

    take(*shlex.split(command[1]))

    assert rows_in("text", "speaker", "split") == expected
