"""One of our own datasets as a source, whose audio, f0, keys and splits are kept."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ttsstream.errors import DeniedError
from ttsstream.format.records import LABELS
from ttsstream.writing import Snapshot, Store, idx_passing_stored_filters, open_snapshot, without_secrets
from ttsstream_shard.corpus.extras import carry_columns, column_flags
from ttsstream_shard.corpus.filesystem import is_file, is_folder, is_web, names_in
from ttsstream_shard.corpus.lines import LIST_NAME
from ttsstream_shard.corpus.rows import Clips, Notes, Origin, Row
from ttsstream_shard.corpus.spec import Labels, Listing, Spec, named_corpus_id
from ttsstream_shard.corpus.stored import SOURCE_FIELDS, StoredColumns, contents_of, entries_of
from ttsstream_shard.corpus.subtitles import is_subtitles
from ttsstream_shard.formats.base import Source, SourceContext


class Packed(Source):
    """An existing ttsstream dataset, which you convert again, for example to change how its audio is stored.

    As the source, give the dataset's folder or URL. The original audio files are not needed. The new dataset keeps the
    audio, f0, columns, keys, ids and splits. With `--no-audio`, it keeps everything except the audio and f0.

    The new dataset starts from the recipe of the source, unless you give `--config`. If you change a setting that f0
    depends on, the converter warns and tracks f0 again.

    If the dataset is the only source, the new dataset gets all its utterances and inherits its stored filters. In three
    cases, the converter instead copies only the utterances that pass those filters: when there are other sources, in an
    update, and when you give new labels.
    """

    dataset: Snapshot
    settings = frozenset()

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.dataset = open_snapshot(Store(spec.path))
        self._kept: np.ndarray | None = None
        lineage = self.dataset.lineage
        if spec.corpus:  # the user says which corpus it is
            lineage = lineage.model_copy(update={"corpus_ids": (named_corpus_id([spec.corpus]),)})
        facts = {"lineage": lineage, "stored_columns": carry_columns(self.dataset.stored)}
        no_text, no_audio = spec.no_text or not self.dataset.has_text, spec.no_audio or not self.dataset.has_audio
        self.spec = spec.model_copy(update=facts | {"no_text": no_text, "no_audio": no_audio})

    @staticmethod
    def matches(spec: Spec) -> bool:
        """Tell whether it is a dataset. A URL that shows nothing is taken for one, whose errors say why."""
        if "://" not in spec.path:
            return all(Path(spec.path, name).exists() for name in ("manifest.json", "versions"))
        if LIST_NAME.fullmatch(name := without_secrets(spec.path)) or is_subtitles(name):
            return False
        with suppress(DeniedError):
            if is_folder(spec.path):
                return "versions" in names_in(spec.path)[0]
            return is_web(spec.path) or not is_file(spec.path)
        return True

    def apply_stored_filters(self, given: Mapping[str, Any]) -> None:
        self._kept = idx_passing_stored_filters(self.dataset, given)

    def read(self, context: SourceContext) -> Listing:
        spec, store, manifest = self.spec, self.dataset.store, self.dataset.manifest
        labels = Labels(spec, next(iter(manifest.tables.corpora)))
        given = {name: value for name in ("corpus", "speaker", "language") if (value := getattr(spec, name))}
        labels.used |= set(given)
        if spec.split != "train":
            given["split"] = spec.split

        def rows(notes: Notes) -> Iterator[Row]:
            contents, stored = contents_of(self.dataset, with_derived=True, with_audio=not spec.no_audio)
            clips: Clips = StoredColumns(stored, self.dataset.recipe) if spec.no_audio else stored
            if self._kept is not None:
                contents = contents.filter(np.isin(contents["idx"], self._kept))
            columns = column_flags(spec.stored_columns)
            origin = Origin(name=store.url, clips=clips, stored_extras=columns, stored_columns=spec.stored_columns)
            for entry in entries_of(contents):
                kept = {name: entry[name] for name in ("idx", "key", "audio", "text", "split", *LABELS)} | given
                if "{" in kept["speaker"] and spec.speaker:
                    kept["speaker"] = labels.of(entry["audio"], entry)["speaker"]
                place = entry["record"]
                if spec.no_audio:
                    place = place, *(entry[name] for name in SOURCE_FIELDS)
                yield Row(origin=origin, line=entry["idx"] + 1, place=place, **kept)

        return Listing(labels=labels, reading=f"a dataset, version {manifest.version}", rows=rows)

    def fingerprint(self) -> str:
        return self.dataset.manifest.version
