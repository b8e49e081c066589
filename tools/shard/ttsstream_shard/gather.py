"""Joins lists into one corpus: each row gets its number, its key and its split before any audio is read."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ttsstream.errors import SettingsError
from ttsstream.plan.hashing import key_of
from ttsstream_shard.corpora.filelist import AUDIO_EXTENSIONS, FileList, ListOptions, printable
from ttsstream_shard.rows import Corpus, Rejection, Row

KEY_LENGTH = 56  # with a hash, this leaves room for long field names in the 100 bytes of a plain tar header


def parse_split(flag: str, value: str) -> Path | float:
    """Read `--val` or `--test`: a list, or the share of the rows to hold out."""
    try:
        share = float(value)
    except ValueError:
        return Path(value)
    if not 0 <= share < 1:
        raise SettingsError(f"{flag} {value}: give a list, or a fraction of the rows below 1, such as 0.01.")
    return share


def gather(
    sources: Sequence[Path], held_out: Mapping[str, Path | float], options: ListOptions, say: Callable[[str], None]
) -> Corpus:
    corpus = Corpus()
    by_clip: dict[str, list[Row]] = {}
    lists = [(path, "train") for path in sources]
    lists += [(path, split) for split, path in held_out.items() if isinstance(path, Path)]
    first: FileList | None = None
    for path, split in lists:
        file_list = FileList(path, options, part_of=None if split == "train" else first)
        first = first or file_list
        if split == "train" and any(other.name == path.name != "metadata.csv" and other != path for other in sources):
            file_list.corpus = f"{file_list.folder_name}-{file_list.corpus}"  # or two speakers would become one
        say(f"Reading {file_list}")
        corpus.sources.append({"list": printable(path.name), "sha256": file_list.sha256, "split": split})
        for row in file_list:
            if isinstance(row, Rejection):
                corpus.rejections.append(row)
                corpus.listed += 1
            else:
                row.split = split
                _add(row, by_clip.setdefault(_stem(os.path.normpath(row.path)), []), corpus)
    _give_keys(corpus.rows)
    _hold_out(corpus.rows, {split: share for split, share in held_out.items() if isinstance(share, float)})
    return corpus


def _add(row: Row, namesakes: list[Row], corpus: Corpus) -> None:
    same_clip = [other for other in namesakes if _same_file(row.path, other.path)]
    if row.split != "train" and (moved := [other for other in same_clip if other.split == "train"]):
        for other in moved:
            other.split = row.split
        moved[0].text = row.text
        corpus.notes.append(row.noted(f"listed for both train and {row.split}, so kept for {row.split}, with its text"))
        return
    row.idx = corpus.listed
    corpus.listed += 1
    for other in same_clip:
        if (other.text, other.speaker, other.emotion) == (row.text, row.speaker, row.emotion):
            detail = f"it repeats {other.list_path}:{other.line}. Remove it; Sampling(weights=...) repeats data."
            corpus.rejections.append(row.rejected("repeated row", detail))
            return
    namesakes.append(row)
    corpus.rows.append(row)


def _stem(path: str) -> str:
    stem, extension = os.path.splitext(path)
    return stem if extension.lower() in AUDIO_EXTENSIONS else path


def _same_file(path: str, other: str) -> bool:
    path, other = os.path.normpath(path), os.path.normpath(other)
    return path in (other, _stem(other)) or other == _stem(path)


def _plain_key(row: Row) -> str:
    """Return the listed path made safe for tar and WebDataset, with a hash where much of it is lost."""
    stem = _stem(row.audio)
    key = re.sub(r"[^A-Za-z0-9-]+", "_", stem).strip("_-")
    if not key or len(key) > KEY_LENGTH or not stem.isascii():
        return f"{key[-KEY_LENGTH:]}-{key_of(stem) % 2**32:08x}".lstrip("_-")
    return key


def _give_keys(rows: list[Row]) -> None:
    taken: dict[str, int] = {}
    for row in rows:
        row.key = key = _plain_key(row)
        while row.key.lower() in taken:  # in any letter case, for those who unpack a shard on macOS
            taken[key.lower()] += 1
            row.key = f"{key}-{taken[key.lower()]}"
        taken[row.key.lower()] = 1


def _hold_out(rows: list[Row], shares: Mapping[str, float]) -> None:
    """By a hash of the key without any counter, so that a clip has one split, however its list grows or is ordered."""
    val, test = shares.get("val", 0), shares.get("test", 0)
    if val + test >= 1:
        raise SettingsError(f"--val {val:g} and --test {test:g} leave nothing to train on. Make their sum less than 1.")
    for row in rows:
        if row.split == "train" and (val or test):
            draw = key_of("split", _plain_key(row)) / 2**64
            row.split = "val" if draw < val else "test" if draw >= 1 - test else "train"
