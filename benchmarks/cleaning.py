"""How many planted faults `ttsstream check` finds in real speech, and how many clean clips it names.

python -m benchmarks.cleaning [LIST]... [--rounds N] [--asr-model NAME]

Each LIST has lines of audio|text|speaker, and is reported by itself. Without one, the speakers in ../shared/speech are
split in two. docs/performance.md says which speakers the bounds in ttsstream/cleaning/faults.py were set on.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import soundfile
import typer

from ttsstream.cleaning.suspects import find_suspects, read_catalog
from ttsstream.data.open import open_dataset
from ttsstream.sample_corpus.faults import FAULTS, Clip, plant_faults
from ttsstream.storage.settings import Storage
from ttsstream_shard import convert, derive

SPEECH = Path("../shared/speech")
LISTS = {"multi/en_US.txt": "en_US", "multi/de_DE.txt": "de_DE", "multi-2/list.txt": "en_US"}
SPOILED_SHARE = 0.12


def read_clip(path: Path, text: str, *labels: str) -> Clip:
    audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return Clip(f"{path.parent.name}-{path.stem}", audio.mean(axis=1), rate, text, *labels)


def read_list(path: Path, language: str = "en_US") -> Iterator[Clip]:
    for line in path.read_text("utf-8").splitlines():
        audio, text, speaker, *further = line.split("|")
        yield read_clip(path.parent / audio, text, speaker, language, *further[:1])


def split_speakers() -> dict[str, list[Clip]]:
    """Return LJ Speech with every second other speaker, and the remaining speakers."""
    clips = [clip for name, language in LISTS.items() for clip in read_list(SPEECH / name, language)]
    held_out = sorted({clip.speaker for clip in clips})[::2]
    for folder in SPEECH / "ljspeech", SPEECH / "ljspeech-2":
        rows = (line.split("|") for line in (folder / "metadata.csv").read_text("utf-8").splitlines())
        clips += [read_clip(folder / "wavs" / f"{name}.wav", text, "ljspeech") for name, _, text in rows]
    return {
        "tuning speakers": [clip for clip in clips if clip.speaker not in held_out],
        "other speakers": [clip for clip in clips if clip.speaker in held_out],
    }


def publish_spoiled(clips: Sequence[Clip], seed: int, url: Path) -> None:
    """Publish the clips with faults planted. The column `planted` tells which, and `check` does not read it."""
    rows = (
        {"id": clip.name, "audio": clip.audio, "sample_rate": clip.rate, "planted": clip.fault or "clean"}
        | {name: getattr(clip, name) for name in ("text", "speaker", "language", "emotion")}
        for clip in plant_faults(clips, round(SPOILED_SHARE * len(clips)), seed)
    )
    convert(rows, url, columns=["planted:text"], strict=True)


def list_verdicts(url: Path) -> Iterator[tuple[str, bool]]:
    """Yield each clip's planted fault, and whether `check` names it."""
    dataset = open_dataset(str(url), Storage(), None)
    catalog = dataset.add_values(read_catalog(dataset), ["planted"])
    suspects = find_suspects(dataset, catalog)
    planted, is_named = catalog["planted"].to_pylist(), (suspects.severity > 0).tolist()
    for row, copied in enumerate(suspects.duplicate_of.tolist()):
        if copied >= 0 and planted[copied] == "duplicate":  # either of the two may go
            planted[row], planted[copied] = "duplicate", planted[row]
    return zip(planted, is_named, strict=True)


def report(title: str, verdicts: Counter[tuple[str, bool]]) -> None:
    def share(faults: Sequence[str]) -> str:
        named, missed = (sum(verdicts[fault, is_named] for fault in faults) for is_named in (True, False))
        return f"{named:>5,} of {named + missed:>5,}  {named / max(named + missed, 1):6.1%}"

    names = [plant.__name__ for plant in FAULTS]
    print(title)
    for label, faults in [*((name, [name]) for name in names), ("all faults", names), ("clean clips", ["clean"])]:
        print(f"  {label:<24} {share(faults)}", flush=True)


def main(
    lists: Annotated[list[Path] | None, typer.Argument()] = None, rounds: int = 30, asr_model: str | None = None
) -> None:
    if not lists and not SPEECH.exists():
        raise SystemExit(f"There is no {SPEECH}. Give a file list of real speech.")
    corpora = {str(path): list(read_list(path)) for path in lists} if lists else split_speakers()
    for name, clips in corpora.items():
        by_measures, with_asr = Counter[tuple[str, bool]](), Counter[tuple[str, bool]]()
        for seed in range(rounds):
            with tempfile.TemporaryDirectory() as folder:
                publish_spoiled(clips, seed, url := Path(folder))
                by_measures.update(list_verdicts(url))
                if asr_model:
                    derive(url, ["asr"], asr_model=asr_model)
                    with_asr.update(list_verdicts(url))
        title = f"{name}: {len(clips):,} clips of {len({clip.speaker for clip in clips})} speakers, {rounds} rounds"
        report(f"{title}, by the measures", by_measures)
        if asr_model:
            report(f"{title}, with {asr_model}", with_asr)


if __name__ == "__main__":
    typer.run(main)
