"""The columns that only some selected utterances have, as after an update or in a mix. No batch can hold those."""

import logging
import shlex
from bisect import bisect_left
from collections.abc import Mapping

from ttsstream.data.mix import Mix
from ttsstream.errors import SettingsError, counted, some
from ttsstream.features.resolve import Resolution
from ttsstream.format.columns import Column, advise_deriving
from ttsstream.format.records import Index, has_value
from ttsstream.utils.notes import log_note


def find_partial_columns(mix: Mix, index: Index, resolution: Resolution) -> dict[str, str]:
    """Return a sentence on each column of the batch that some of these records lack.

    Raises:
        SettingsError: A setting names such a column, or the datasets have a column in different forms.
    """
    starts = [bisect_left(index["shard"], first) for first in mix.first_file]
    parts = [(member, index[starts[number] : starts[number + 1]]) for number, member in enumerate(mix.members)]
    parts = [(member, records) for member, records in parts if len(records)]
    names = resolution.fetched_columns
    sentences = {}
    for name in sorted(names):
        if name not in mix.measures:
            _check_alike(name, {member.url: member.columns[name] for member, _ in parts if name in member.columns})
        urls, count = [], 0
        for member, records in parts:
            lacking = 0 if name in member.stored.packed_columns else int((~has_value(records, name)).sum())
            if lacking:
                urls.append(member.url)
                count += lacking
        if count:
            url, how = shlex.quote(urls[0]), advise_deriving(name, mix.named_columns[name])
            verb = "lacks" if count == 1 else "lack"
            sentences[name] = (
                f"{count:,} of the {counted(len(index), 'selected utterance')} {verb} the column {name!r}, "
                f"in {some(urls)}. "
                f"Select others, or fill it in: ttsstream-shard {url} --out {url} {how}"
            )
    if named := resolution.named_columns & sentences.keys():
        raise SettingsError(sentences[min(named)])
    return sentences


def _check_alike(name: str, by_url: Mapping[str, Column]) -> None:
    """Refuse a column that the datasets of a mix have in different forms or at different frame rates."""
    forms = {column.form: url for url, column in by_url.items()}
    rates = {f"{column.frame_rate:g} frames a second": url for url, column in by_url.items() if column.frame_rate}
    for kinds in (forms, rates):
        if len(kinds) > 1:
            raise SettingsError(
                f"The column {name!r} has {' but '.join(f'{kind} in {url}' for kind, url in kinds.items())}. "
                "Derive it alike, or leave it out with batch.fields."
            )
    makers = {column.made_by: url for url, column in by_url.items() if column.is_derived}
    if len(makers) > 1:
        told = " and ".join(f"by {made_by} in {url}" for made_by, url in makers.items())
        log_note(logging.WARNING, f"The column {name!r} was made {told}. Check that it means the same.")
