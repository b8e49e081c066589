"""FastPitch's lists of audio or mels, pitch files, text and speaker ids. They are read as any file list is."""

import json
from importlib import import_module

from ttsstream.format.sample import Sample
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.formats.exporter import Export
from ttsstream_shard.formats.filelist import FileList, check_fits_list, join_with_bars


class FastPitchList(FileList):
    """FastPitch's list of audio, pitch file and text, where `mels/a.pt` means `wavs/a.wav`.

    An export has `pitch/`, and with `--mels` also `mels/`. Speakers become their ids, which `speaker_ids.json` names.
    Emotions are left out, and the audio has the recipe's rate.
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
