"""FastPitch's lists of audio or mels, pitch files, text and speaker ids. They are read as any file list is."""

import json
from importlib import import_module

from ttsstream.format.sample import Sample
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.formats.exporter import Export
from ttsstream_shard.formats.filelist import FileList, check_fits_list, join_with_bars


class FastPitchList(FileList):
    """A file list in FastPitch's format, whose columns are the audio, a pitch file, the text and an optional speaker.

    ```text
    wavs/0001.wav|pitch/0001.pt|Hello there.
    ```

    The converter reads it like any other [file list](#filelist). If the first column names a mel, such as `mels/a.pt`,
    the converter reads the audio from `wavs/a.wav`.

    `ttsstream-export --as fastpitch` writes such file lists and a folder `pitch/`. With `--mels`, it also writes a
    folder `mels/`. The exported audio has the recipe's sample rate. The file lists have speaker ids in place of names,
    and `speaker_ids.json` maps the names to those ids. Emotions are not exported.
    """

    has_mels = True

    @staticmethod
    def write(export: Export) -> None:
        torch = import_module("torch")  # late: conversion does without it, and each worker would pay for it
        speakers, ids = export.frontend.speaker_table, export.speaker_ids
        export.resamples = True  # FastPitch refuses a file at another rate than its own

        has_speakers = any(ids.values())

        def make_line(row: Entry, sample: Sample) -> str:
            audio, pitch = row["audio"], f"pitch/{row['key']}.pt"
            torch.save(torch.tensor(export.hertz(sample)[None]), export.path(pitch))
            if export.mels:
                audio = f"mels/{row['key']}.pt"
                torch.save(torch.tensor(export.mel(sample)), export.path(audio))
            cells = [audio, pitch, row["text"]]
            if has_speakers:
                cells.append(str(speakers.id_of(speakers.voice(row["speaker"], row["emotion"]))))
            return join_with_bars(cells, sample)

        check_fits_list(export, labels=())
        columns = ["audio", "pitch", "text"]
        export.write_lists("txt", make_line, [*columns, "speaker"] if has_speakers else columns)
        # The lists know speakers only by number, and no emotions.
        export.path("speaker_ids.json").write_text(json.dumps(ids, indent=1))
        export.statistics = {str(number): speakers.statistics_of(name) for name, number in ids.items()}
        export.statistics["default"] = next(iter(export.statistics.values()))
        export.settings |= {"speakers.numbered": True, "speakers.combine_emotion": False}
        export.settings |= dict.fromkeys(["speakers.map", "speakers.ids"])
