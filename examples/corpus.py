"""Writes a small made-up corpus in the forms that the manual's examples read: python -m examples.corpus FOLDER."""

import io
import json
import sys
import tarfile
from pathlib import Path

import soundfile

from examples.synthetic_speech import write_corpus

CLIPS, TARS = 48, 2  # of each language


def main(folder: Path) -> None:
    """Write two lists of five columns, and the English clips again as LJSpeech, NeMo and Emilia have theirs."""
    write_corpus(folder / "de_DE.txt", CLIPS, syllables=(3, 9), seed=1)
    lines = write_corpus(folder / "en_US.txt", CLIPS, syllables=(3, 9)).read_text().splitlines()
    rows = [(Path(audio), text, speaker) for audio, text, speaker, *_ in (line.split("|") for line in lines)]
    (folder / "metadata.csv").write_text("".join(f"{audio.stem}|{text}|{text}\n" for audio, text, _ in rows))
    entries = ({"audio_filepath": str(audio), "text": text, "speaker": speaker} for audio, text, speaker in rows)
    (folder / "train.json").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    (folder / "prompts.json").write_text(json.dumps([{"script": "ha so", "spk_id": "alto", "language": "en_US"}]))
    (folder / "tars").mkdir(exist_ok=True)
    for number in range(TARS):
        with tarfile.open(folder / f"tars/{number}.tar", "w") as tar:
            for place, (audio, text, speaker) in enumerate(rows[number::TARS]):
                soundfile.write(mp3 := io.BytesIO(), *soundfile.read(folder / audio), format="MP3")
                labels = json.dumps({"text": text, "speaker": speaker, "dnsmos": 3 + place % 10 / 10})
                for name, content in (f"{audio.stem}.json", labels.encode()), (f"{audio.stem}.mp3", mp3.getvalue()):
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    print(f"{folder} has en_US.txt, de_DE.txt, metadata.csv, train.json, prompts.json, wavs/ and tars/.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "data/corpus"))
