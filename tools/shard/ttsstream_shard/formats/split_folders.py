"""A folder with a list under its usual name, or with one in a folder for each split, as Hugging Face's and MLS."""

import os
from dataclasses import replace

from ttsstream.format.records import SPLITS
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.filesystem import absolute, is_folder, names_in
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.corpus.splits import WORDS, split_named
from ttsstream_shard.formats.base import FOR_LISTS, Source, SourceContext, hash_texts, join_listings
from ttsstream_shard.formats.filelist import FileList
from ttsstream_shard.formats.kaldi import Kaldi
from ttsstream_shard.formats.nemo import NemoManifest
from ttsstream_shard.formats.parquet import Parquet
from ttsstream_shard.formats.prompts import Prompts

USUAL = ("metadata.csv", "metadata.jsonl", "metadata.json", "metadata.parquet", "transcripts.txt", "content.txt")
KINDS: tuple[type[Source], ...] = (Kaldi, Parquet, NemoManifest, Prompts)


class SplitFolders(Source):
    """A folder that holds a file list under a standard name, or that has one such subfolder for each split.

    ```text
    corpus/
      train/
        metadata.csv
        0001.wav
      test/
        metadata.csv
        0002.wav
    ```

    As the source, give the top folder. The standard names are `metadata.csv`, `metadata.jsonl`, `metadata.json`,
    `metadata.parquet`, `transcripts.txt` and `content.txt`. The subfolder of a split may also be a Kaldi folder with a
    `wav.scp`.

    The subfolders may be directly in the top folder, or under `data/`. Their names give the splits:

    - `train` and `tr_no_dev` are the train split.
    - `dev`, `val`, `valid` and `validation` are the val split.
    - `test` and `eval` are the test split.
    """

    settings = FOR_LISTS | {"columns", "text_field"}

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        found, self._others = _lists_in(spec.path)
        specs = [spec.model_copy(update={"path": path, "split": "train"}) for _, path in found]
        self._splits = [spec.split if "split" in spec.model_fields_set else split for split, _ in found]
        self._parts = [next((kind for kind in KINDS if kind.matches(each)), FileList)(each) for each in specs]

    @staticmethod
    def matches(spec: Spec) -> bool:
        return is_folder(spec.path) and bool(_lists_in(spec.path)[0])

    def read(self, context: SourceContext) -> Listing:
        labels = self.labels(context, os.path.basename(absolute(without_secrets(self.spec.path))))
        listings = [part.read(SourceContext(context.scratch, labels=labels)) for part in self._parts]
        listing = join_listings(list(zip(self._splits, listings, strict=True)), labels)
        if self._others:
            left_out = f"left out, as they name no split: {', '.join(self._others)}"
            return replace(listing, reading=f"{listing.reading}; {left_out}")
        return listing

    def fingerprint(self) -> str:
        return hash_texts(part.fingerprint() for part in self._parts)


def _list_in(folder: str) -> str | None:
    names = {name.lower(): name for name in names_in(folder)[1]}
    return next((os.path.join(folder, names[name]) for name in (*USUAL, "wav.scp") if name in names), None)


def _lists_in(root: str) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the lists with their splits, and the folders that have a list but are no split."""
    if own := _list_in(root):
        return [("train", own)], []
    folders = names_in(root)[0]
    if "data" in folders and not any(name.lower() in WORDS for name in folders):
        return _lists_in(os.path.join(root, "data"))
    lists = {name: path for name in folders if (path := _list_in(os.path.join(root, name)))}
    named = [(split, path) for name, path in lists.items() if (split := split_named(name))]
    return sorted(named, key=lambda pair: SPLITS.index(pair[0])), [name for name in lists if not split_named(name)]
