"""The columns that only some selected utterances have: after an update, or in a mix. No batch can hold those."""

import logging
import shlex
from bisect import bisect_left
from collections import Counter
from itertools import accumulate, pairwise

import numpy as np

from ttsstream.data.dataset import Dataset
from ttsstream.data.needs import Needs
from ttsstream.data.stored import Snapshot
from ttsstream.errors import SettingsError, some
from ttsstream.format.records import SIDE, Index
from ttsstream.format.sample import Sample

SAMPLES_TRIED = 8


def partial_columns(dataset: Dataset, index: Index, needs: Needs, rate: int) -> dict[str, str]:
    """Return a sentence on each that is wanted, or raise it for one that was asked for by name."""
    firsts = accumulate((len(member.shards) for member in dataset.members), initial=0)
    starts = [bisect_left(index["shard"], first) for first in firsts]
    parts = {number: index[a:b] for number, (a, b) in enumerate(pairwise(starts)) if b > a}
    derived = {name for number in parts for name, side in dataset.members[number].sides.items() if side.is_column}
    packed = {number: dict[str, str]() for number in parts}
    for number, part in parts.items() if len(parts) > 1 else ():
        if needs.all_columns or not needs.columns <= dataset.members[number].sides.keys():
            packed[number] = _packed_columns(dataset, number, part, rate)
    sentences = {}
    for name in sorted(derived.union(*packed.values())):
        if not (needs.all_columns or name in needs.columns):
            continue
        _check_alike(name, [(dataset.members[number], forms) for number, forms in packed.items()])
        lacking = +Counter({n: _lacking(part, name) for n, part in parts.items() if name not in packed[n]})
        if lacking:
            url = shlex.quote(dataset.members[min(lacking)].url)
            sentences[name] = (
                f"{lacking.total():,} of the {len(index):,} selected utterances lack the column {name!r}, in "
                f"{some(dataset.members[n].url for n in lacking)}. Select others, or fill it in: "
                f"ttsstream-shard {url} --out {url} --update --derive {name}=MODULE:FUNCTION"
            )
    if asked := needs.columns & sentences.keys():
        raise SettingsError(sentences[min(asked)])
    return sentences


def _packed_columns(dataset: Dataset, member: int, records: Index, rate: int) -> dict[str, str]:
    """Return the form of each. Any sample tells them, so those of several shards are tried."""
    if (known := dataset.members[member].known_columns()) is not None:
        return known
    tried = records[np.unique(np.linspace(0, len(records) - 1, SAMPLES_TRIED).astype(int))]
    *firsts, last = np.split(tried[[n for n in records.dtype.names or () if not n.startswith(SIDE)]], len(tried))
    samples = (dataset.try_samples(record, rate)[0] for record in firsts)
    sample = next((each for each in samples if isinstance(each, Sample)), None) or dataset.samples(last, rate)[0]
    return {name: "text" if isinstance(v, str) else f"{v.ndim} axes" for name, v in sample.columns.items()}


def _check_alike(name: str, members: list[tuple[Snapshot, dict[str, str]]]) -> None:
    sides = {member.url: member.sides[name] for member, _ in members if name in member.sides}
    forms = {packed[name]: member.url for member, packed in members if name in packed}
    forms |= {"text" if side.kind == "text" else f"{side.axes} axes": url for url, side in sides.items()}
    if len(forms) > 1:
        raise SettingsError(
            f"The column {name!r} has {' but '.join(f'{form} in {url}' for form, url in forms.items())}. "
            "Derive it alike, or leave it out with batch.fields."
        )
    if len(makers := {side.made_by: url for url, side in sides.items()}) > 1:
        told = " and ".join(f"by {made_by} in {url}" for made_by, url in makers.items())
        logging.getLogger("ttsstream").warning(f"The column {name!r} was made {told}. Check that it means the same.")


def _lacking(records: Index, name: str) -> int:
    return (
        int((records[SIDE + name]["size"] == 0).sum()) if SIDE + name in (records.dtype.names or ()) else len(records)
    )
