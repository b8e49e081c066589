"""`ttsstream check`: the clips that are probably bad."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ttsstream.cli.console import AsJson, Url, Version, duration, quick_storage, say, show
from ttsstream.errors import SettingsError, counted, suggest

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

    from ttsstream.cleaning.suspects import Suspects

SHOWN = 20


def check(
    url: Url,
    *,
    limit: Annotated[
        int, Option(min=0, metavar="N", help="Show the N worst clips in the summary. Give 0 to show all suspect clips.")
    ] = SHOWN,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="FAULT",
            help="Report only the clips that have this fault, such as duplicate. You can repeat this option.",
        ),
    ] = None,
    remove_list: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write the keys of the suspect clips to a new file. To remove those clips, pass the file to "
            "`ttsstream-shard --update --remove`.",
        ),
    ] = None,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """List the clips that are probably bad, and say why.

    Examples:
        # List the suspect clips, with the worst first.
        ttsstream check data/multi
        # Save the keys of the duplicates, so that you can remove them.
        ttsstream check data/multi --only duplicate --remove-list duplicates.txt

    The command compares each clip with the other clips of the same speaker and language. It reads the measures that the
    conversion stored, and the column `asr_cer` if the dataset has it. It reads no audio.

    With --json, the output is a list with one {"key": ..., "reasons": [...]} for every suspect clip.

    The exit code is 0 whether or not there are suspect clips. It is 2 if the dataset has nothing to judge the clips by.
    """
    import numpy as np

    from ttsstream.cleaning.suspects import DUPLICATE, find_suspects, read_catalog
    from ttsstream.data.open import open_dataset
    from ttsstream.format.measures import ASR_CER

    dataset = open_dataset(url, quick_storage(), version)
    command = f"ttsstream-shard --out {shlex.quote(dataset.url)}"
    can_judge = dataset.measures or ASR_CER in dataset.named_columns or only == [DUPLICATE]
    if dataset.members[0].has_audio and not can_judge:  # an empty list would pass for a clean dataset
        raise SettingsError(
            f"{dataset.url} has no measures to judge its clips by. Add them: {command} --derive measures"
        )

    catalog = read_catalog(dataset)
    suspects = find_suspects(dataset, catalog)
    rows = suspects.worst_first()
    if only:
        if unknown := [fault for fault in only if fault not in suspects.known_faults]:
            raise SettingsError(f"There is no fault {unknown[0]!r}. {suggest(unknown[0], suspects.known_faults)}")
        named = [mask for fault, mask in suspects.by_fault.items() if fault in only]
        rows = rows[np.any([mask[rows] for mask in named], axis=0)] if named else rows[:0]
    keys = catalog["key"].take(rows).to_pylist()
    advice = list(suspects.notes)
    if remove_list:
        _write_list(remove_list, keys)
        if keys:
            advice.append(f"To remove them: {command} --update --remove {shlex.quote(str(remove_list))}")
    if as_json:
        entries = ({"key": key, "reasons": suspects.reasons(row)} for key, row in zip(keys, rows.tolist(), strict=True))
        print("[" + ",\n ".join(map(json.dumps, entries)) + "]")
        if advice:
            say(*advice)
        return
    if keys:
        advice.append(f"To hear them: ttsstream browse {shlex.quote(dataset.url)}")
    heading = f"{dataset.url}, version {dataset.version}"
    show([*_summarize(heading, catalog, suspects, rows), *_list_worst(keys, suspects, rows, limit), *advice])


def _summarize(heading: str, catalog: "pa.Table", suspects: "Suspects", rows: "NDArray[np.intp]") -> Iterator[str]:
    seconds = catalog["seconds"].take(rows).fill_null(0).to_numpy().sum()
    share = f" ({len(rows) / len(catalog):.1%}, {duration(seconds)})" if len(rows) else ""
    verb = "is" if 1 in (len(rows), len(catalog)) else "are"
    yield f"{heading}: {len(rows):,} of {counted(len(catalog), 'clip')} {verb} suspect{share}"
    counts = {fault: int(mask[rows].sum()) for fault, mask in suspects.by_fault.items()}
    for fault, count in sorted(counts.items(), key=lambda item: -item[1]):
        if count:
            yield f"  {count:>7,}  {fault}"


def _list_worst(keys: list[str], suspects: "Suspects", rows: "NDArray[np.intp]", limit: int) -> Iterator[str]:
    shown = keys[: limit or None]
    if shown:
        yield "Worst first"
    width = max(map(len, shown), default=0)
    for key, row in zip(shown, rows.tolist(), strict=False):
        for number, reason in enumerate(suspects.reasons(row)):
            yield f"  {'' if number else key:<{width}}  {reason}"
    if len(shown) < len(keys):
        yield f"  and {len(keys) - len(shown):,} more. To list all, give --limit 0 or --json"


def _write_list(path: Path, keys: list[str]) -> None:
    """Write the keys, but never over a list that somebody may have edited."""
    from ttsstream.data.keys import encode_key_list

    content = encode_key_list(keys)
    try:
        if path.is_file() and path.read_bytes() not in (content, b""):
            raise SettingsError(f"{path} exists, and has other lines. Delete it, or give --remove-list another name.")
        path.write_bytes(content)
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror}. Give another --remove-list.") from None
