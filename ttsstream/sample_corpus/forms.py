"""One small corpus in the forms that the manual's examples read: file lists, NeMo's JSON and WebDataset tars."""

import io
import json
import tarfile
from pathlib import Path

import soundfile

from ttsstream.sample_corpus.speech import write_corpus

CLIPS = 48  # in each language
TARS = 2
Row = tuple[Path, str, str]  # audio, text and speaker


def write_all_forms(folder: Path) -> dict[str, str]:
    """Write the corpus into an empty folder, and return what each of its files holds."""
    write_corpus(folder / "de_DE.txt", CLIPS, syllables=(3, 9), seed=1)
    lines = write_corpus(folder / "en_US.txt", CLIPS, syllables=(3, 9)).read_text().splitlines()
    rows = [(Path(audio), text, speaker) for audio, text, speaker, *_ in (line.split("|") for line in lines)]

    (folder / "metadata.csv").write_text("".join(f"{audio.stem}|{text}|{text}\n" for audio, text, _ in rows))
    entries = ({"audio_filepath": str(audio), "text": text, "speaker": speaker} for audio, text, speaker in rows)
    (folder / "train.json").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    (folder / "prompts.json").write_text(json.dumps([{"script": "ha so", "spk_id": "alto", "language": "en_US"}]))
    (folder / "tars").mkdir()
    for number in range(TARS):
        _write_tar(folder / f"tars/{number}.tar", folder, rows[number::TARS])

    return {
        "wavs/": f"{2 * CLIPS} clips by three voices",
        "en_US.txt": f"a file list of {CLIPS} clips: audio|text|speaker|emotion|seconds",
        "de_DE.txt": f"a file list of the other {CLIPS} clips",
        "metadata.csv": "the clips of en_US.txt in the format of LJ Speech",
        "train.json": "the same clips as a NeMo manifest",
        "tars/": "the same clips as WebDataset shards of MP3 and JSON",
        "prompts.json": "one sentence to synthesize",
    }


def _write_tar(path: Path, folder: Path, rows: list[Row]) -> None:
    """Write the clips as Emilia has its own: an MP3 file and a JSON file for each. The score is made up."""
    with tarfile.open(path, "w") as tar:
        for place, (audio, text, speaker) in enumerate(rows):
            mp3 = io.BytesIO()
            soundfile.write(mp3, *soundfile.read(folder / audio), format="MP3")
            labels = json.dumps({"text": text, "speaker": speaker, "dnsmos": 3 + place % 10 / 10})
            for name, content in (f"{audio.stem}.json", labels.encode()), (f"{audio.stem}.mp3", mp3.getvalue()):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
