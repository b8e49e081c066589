"""FastPitch's lists of audio or mels, pitch files, text and speaker ids. They are read as any file list is."""

import json
from importlib import import_module
from typing import Any

from ttsstream.format.sample import Sample
from ttsstream_shard.formats.filelist import FileList, bar_separated, check_cells
from ttsstream_shard.formats.unpack import Export, ListLine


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

        def line(entry: dict[str, Any], sample: Sample) -> ListLine:
            cells = {"audio": entry["audio"], "pitch": f"pitch/{entry['key']}.pt", "text": entry["text"]}
            torch.save(torch.tensor(export.hertz(sample)[None]), export.path(cells["pitch"]))
            if export.mels:
                cells["audio"] = f"mels/{entry['key']}.pt"
                torch.save(torch.tensor(export.mel(sample)), export.path(cells["audio"]))
            if any(ids.values()):
                cells["speaker"] = str(speakers.id_of(speakers.voice(entry["speaker"], entry["emotion"])))
            return bar_separated(entry, cells)

        check_cells(export, labels=())
        export.write_lists("txt", line)
        # The lists know speakers only by number, and no emotions.
        export.path("speaker_ids.json").write_text(json.dumps(ids, indent=1))
        export.statistics = {str(number): speakers.statistics_of(name) for name, number in ids.items()}
        export.statistics["default"] = next(iter(export.statistics.values()))
        export.settings |= {"speakers.numbered": True, "speakers.combine_emotion": False}
        export.settings |= dict.fromkeys(["speakers.map", "speakers.ids"])
