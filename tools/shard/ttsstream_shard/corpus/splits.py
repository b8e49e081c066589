"""The splits that corpora give by the names of their folders and files, in Hugging Face's words."""

import re
from collections.abc import Sequence
from itertools import dropwhile, takewhile

from ttsstream.format.records import SPLITS
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.filesystem import absolute, is_folder, is_pattern
from ttsstream_shard.corpus.spec import Spec

WORDS = dict.fromkeys(["train", "training"], "train") | dict.fromkeys(["val", "valid", "validation", "dev"], "val")
WORDS |= dict.fromkeys(["test", "testing", "eval", "evaluation"], "test")
WITHOUT = re.compile(rf"(?<![a-z])tr(ain)?[\W\d_]+(no|without|wo)[\W_]?({'|'.join(WORDS)})(?![a-z])")
# What names a part of a corpus, and not the corpus.
PART = re.compile(
    r"(?i)|data|default|manifests?|metadata|shar|cuts|recordings|supervisions|part|of|\d{5,}|" + "|".join(WORDS)
)


def split_named(name: str) -> str | None:
    """Return the split that a word of a name stands for, as in dev-clean or train-00000-of-00002.parquet.

    The last one counts, since a corpus's name comes first. What is without a split, as tr_no_dev, is for training.
    """
    words = re.split(r"[^a-z]+", WITHOUT.sub("train", name.lower()))
    return next(filter(None, map(WORDS.get, reversed(words))), None)


def sort_by_split(paths: Sequence[str], spec: Spec) -> list[tuple[str, str]]:
    """Return each file with its split, train first: the user's, or else the one in its name or its folder's."""
    are_apart = len({absolute(path).rpartition("/")[0] for path in paths}) > 1

    def split_of(path: str) -> str:
        if "split" in spec.model_fields_set:
            return spec.split
        *_, folder, name = ["", *absolute(path).split("/")]
        if split := split_named(name):
            return split
        if are_apart:
            return split_named(folder) or "train"
        is_numbered = all(map(PART.fullmatch, re.split(r"[\W\d_]+", name.partition(".")[0])))
        first_word = re.split(r"[-.]", folder.lower())[0]  # my_test may be any folder
        return WORDS.get(first_word, "train") if is_numbered else "train"

    return sorted(((split_of(path), path) for path in paths), key=lambda pair: SPLITS.index(pair[0]))


def find_split_folders(paths: Sequence[str]) -> dict[str, str]:
    """Return the split of each top folder such as dev/ or test/. Without a train folder beside them, return none."""
    folders = {path.partition("/")[0] for path in paths if "/" in path}
    splits = {folder: WORDS.get(re.split(r"[-._]", folder.lower())[0]) for folder in folders}
    if "train" not in splits.values():
        return {}
    return {folder: split for folder, split in splits.items() if split and split != "train"}


def corpus_of(path: str) -> str:
    """Return the last name in a path that says more than which part of a corpus it is."""
    names = absolute(without_secrets(path)).split("/")
    if not is_folder(path):
        names[-1] = names[-1].partition(".")[0]
    for name in reversed([name for name in names if not is_pattern(name)]):
        words = re.split(r"[-_]", name)
        own = list(takewhile(lambda word: not PART.fullmatch(word), dropwhile(PART.fullmatch, words)))
        if own and words[0].lower() not in WORDS and not name.isdigit():
            return name if own == words else "_".join(own)
    return "corpus"
