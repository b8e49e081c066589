"""The columns that only some selected utterances have: after an update, or in a mix. No batch can hold those."""

import shlex
from bisect import bisect_left
from collections import Counter
from itertools import accumulate, pairwise

from ttsstream.datasets.dataset import Dataset
from ttsstream.datasets.needs import Needs
from ttsstream.errors import SettingsError, some
from ttsstream.format.columns import SIDE, Index
from ttsstream.format.sample import Sample

SAMPLES_TRIED = 4


def partial_columns(dataset: Dataset, index: Index, needs: Needs, rate: int) -> dict[str, str]:
    """Return a sentence on each that is wanted, or raise it for one that was asked for by name."""
    derived = {name for member in dataset.members for name, side in member.sides.items() if side.is_column}
    if not (needs.all_columns or needs.columns) or (len(dataset.members) == 1 and not derived):
        return {}
    firsts = accumulate((len(member.shards) for member in dataset.members), initial=0)
    starts = [bisect_left(index["shard"], first) for first in firsts]
    parts = {number: index[a:b] for number, (a, b) in enumerate(pairwise(starts)) if b > a}
    packed = {number: _packed_columns(dataset, part, rate) for number, part in parts.items()}
    sentences = {}
    for name in sorted(derived.union(*packed.values())):
        if not (needs.all_columns or name in needs.columns):
            continue
        lacking = +Counter({n: _lacking(part, name) for n, part in parts.items() if name not in packed[n]})
        if lacking:
            url = shlex.quote(dataset.members[min(lacking)].url)
            sentences[name] = (
                f"{lacking.total():,} of the {len(index):,} selected utterances lack the column {name!r}, in "
                f"{some(dataset.members[n].url for n in lacking)}. Select others, or fill it in: "
                f"ttsstream-shard {url} --out {url} --update --derive {name}=MODULE:FUNCTION"
            )
    for name in sorted(needs.columns & sentences.keys()):
        raise SettingsError(sentences[name])
    return sentences


def _packed_columns(dataset: Dataset, records: Index, rate: int) -> set[str]:
    """Only a whole sample tells which columns it has."""
    whole = records[:SAMPLES_TRIED][[name for name in records.dtype.names or () if not name.startswith(SIDE)]]
    samples = (dataset.try_samples(whole[n : n + 1], rate)[0] for n in range(len(whole)))
    return next((set(sample.columns) for sample in samples if isinstance(sample, Sample)), set())


def _lacking(records: Index, name: str) -> int:
    return (
        int((records[SIDE + name]["size"] == 0).sum()) if SIDE + name in (records.dtype.names or ()) else len(records)
    )
