"""`ttsstream info`: what a dataset holds."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ttsstream.cli.console import AsJson, Urls, Version, duration, open_source, show_report, size
from ttsstream.errors import counted

if TYPE_CHECKING:
    from ttsstream.data.mix import Mix
    from ttsstream.format.columns import Column
    from ttsstream.format.manifest import Manifest

DECLARATION = {"kind", "dtype", "shape", "frame_rate", "is_timeless", "stored_in"}  # of a column
LISTED_NAMES = 8
HISTOGRAM_BINS, HISTOGRAM_WIDTH = 10, 40


def info(
    urls: Urls,
    *,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Show a dataset's size, splits, speakers and recipe.

    Examples:
        # Show what a dataset holds.
        ttsstream info data/multi
        # Print the same facts as JSON, for a script.
        ttsstream info data/multi --json

    The report also lists the corpora, emotions, languages and columns, the speaker and accent ids that a model gets,
    the lengths of the clips, and the number of rejected rows. The command reads no audio.
    """
    report = _report(open_source(urls, version))
    show_report(report, _lines(report), as_json)


def _report(source: "Mix") -> dict[str, Any]:
    """Return what `--json` prints, and what the text is made from."""
    import numpy as np

    from ttsstream.data.snapshot import numeric_columns
    from ttsstream.data.view import View
    from ttsstream.format.records import LABELS

    index, manifests = source.index(), [member.stored for member in source.members]
    has_durations = all(manifest.has_durations for manifest in manifests)
    seconds = index["samples"] / source.recipe.audio.sample_rate if has_durations else np.zeros(len(index))
    splits: dict[str, Counter[str]] = {}
    for split, amount in (item for manifest in manifests for item in manifest.totals.splits.items()):
        splits.setdefault(split, Counter()).update(amount.model_dump())
    report: dict[str, Any] = {
        "url": source.url,
        "version": source.version,
        "format_version": max(manifest.format_version for manifest in manifests),
        "utterances": len(index),
        "seconds": round(seconds.sum(), 3),
        "hours": round(seconds.sum() / 3600, 4),
        "sample_rates": sorted({rate for member in source.members if member.has_audio for rate in member.rates}),
        "has_audio": all(manifest.has_audio for manifest in manifests),
        "has_durations": has_durations,
        "has_text": all(manifest.has_text for manifest in manifests),
        "shards": sum(len(manifest.shards) for manifest in manifests),
        "bytes": sum(shard.bytes for manifest in manifests for shard in manifest.shards),
        "in_place": list(dict.fromkeys(each.root for manifest in manifests for each in manifest.sources)),
        "numbers": sorted(numeric_columns(source.user_columns)),
        "columns": {name: column.model_dump(include=DECLARATION) for name, column in source.user_columns.items()},
        "measures": source.measures,
        "derived": _derived(manifests),
        "rows": sum(manifest.totals.rows for manifest in manifests),
        "splits": splits,
        "rejected": sum((Counter(manifest.totals.rejected) for manifest in manifests), Counter[str]()),
    }
    for column, table in LABELS.items():
        ids = getattr(source.tables, table)
        counts, sums = (np.bincount(index[column], weights, max(ids.values()) + 1) for weights in (None, seconds))
        report[table] = {
            name: {"id": number, "utterances": int(counts[number]), "seconds": round(sums[number], 3)}
            for name, number in ids.items()
        }
    counts, edges = np.histogram(seconds, HISTOGRAM_BINS)
    report["lengths"] = {"edges": edges.round(3).tolist(), "utterances": counts.tolist()} if has_durations else None
    frontend = View(source).frontend("none")  # a recipe may give the model other ids than the index has
    return report | {
        "speaker_ids": frontend.speaker_ids,
        "accent_ids": frontend.accent_ids,
        "symbols": frontend.symbols,
        "dropped_symbols": source.tables.dropped_symbols,
        "recipe": source.recipe.model_dump(mode="json"),
    }


def _derived(manifests: list["Manifest"]) -> dict[str, dict[str, Any]]:
    """Describe each derived column, summed over the datasets of a mix."""
    derived: dict[str, dict[str, Any]] = {}
    for manifest in manifests:
        for name, column in manifest.derived_columns.items():
            facts = {"kind": column.kind, "axes": len(column.shape), "made_by": _made_by(column)}
            entry = derived.setdefault(name, facts | {"utterances": 0, "bytes": 0})
            entry["utterances"] += column.utterances
            entry["bytes"] += sum(file.bytes for file in (*column.shards, column.index) if file)
    return derived


def _made_by(column: "Column") -> str:
    """Name the user's function, or the settings that tell a cached column from others of its kind."""
    recipe = column.recipe
    if column.kind == "measures":
        return ", ".join(column.measures)
    if column.is_users or recipe is None:
        return column.made_by
    if column.kind == "transcript":
        return "indexing, for texts that are not in the tars"
    if column.kind == "phonemes":
        return f"cleaner {recipe.text.cleaner}, phonemes {recipe.text.phonemes}"
    return f"{recipe.audio.sample_rate:,} Hz, hop {recipe.mel.hop_length}"


def _column_lines(report: dict[str, Any]) -> Iterator[str]:
    for name, column in report["columns"].items():
        facts = "text" if column["kind"] == "text" else column["dtype"] or "unknown type"
        if column["shape"]:
            facts += f" [{', '.join('varies' if size is None else str(size) for size in column['shape'])}]"
        if column["frame_rate"]:
            facts += f", {column['frame_rate']:g} frames a second"
        elif column["is_timeless"]:
            facts += ", no time axis"
        yield f"  column      {name}: {facts}"
    for name, column in report["derived"].items():
        line = f"  derived     {name} ({column['made_by']}), {size(column['bytes'])}"
        lacking = report["utterances"] - column["utterances"]
        yield f"{line}; {counted(lacking, 'utterance lacks', 'utterances lack')} it" if lacking else line


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['url']}, version {report['version']} (format {report['format_version']})"
    yield f"  utterances  {_amount(report, report['has_durations'])}"
    yield f"  shards      {report['shards']:,}, {size(report['bytes'])}"
    if report["in_place"]:
        yield f"  in place    {_first(report['in_place'])}"
    yield from _column_lines(report)
    yield f"  audio       {_describe_audio(report)}"
    for table in ("splits", "corpora", "speakers", "emotions", "languages"):
        largest = sorted(report[table].items(), key=lambda item: (-item[1]["seconds"], -item[1]["utterances"]))
        names = [f"{name} ({_amount(entry, report['has_durations'])})" for name, entry in largest]
        yield f"  {table:<10}  {_first(names)}"
    for label, table in (("speaker id", "speaker_ids"), ("accent id", "accent_ids")):
        yield f"  {label:<10}  {_first([f'{name} {number}' for name, number in report[table].items()])}"
    yield f"  symbols     {len(report['symbols']):,}, including the padding symbol"
    if dropped := [f"{symbol!r} ({count:,})" for symbol, count in report["dropped_symbols"].items()]:
        yield f"  dropped     {_first(dropped)}, which the symbol table lacks"
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in report["rejected"].items())
    if reasons:
        yield f"  rejected    {reasons}; see rejected.jsonl"
    else:
        yield "  rejected    none in the latest conversion or update"
    if report["lengths"]:
        yield from _histogram_lines(report["lengths"]["edges"], report["lengths"]["utterances"])
    yield "Recipe"
    for section, settings in report["recipe"].items():
        values = [f"{key}={value}" for key, value in settings.items() if value is not None]
        yield f"  {section:<10}  {' '.join(values) or 'none'}"


def _amount(entry: dict[str, Any], has_durations: bool) -> str:
    return f"{entry['utterances']:,}, {duration(entry['seconds'])}" if has_durations else f"{entry['utterances']:,}"


def _describe_audio(report: dict[str, Any]) -> str:
    rates = _first([f"{rate:,}" for rate in report["sample_rates"]])
    facts = [f"{rates} Hz" if rates else "none"]
    if rates and not report["has_audio"]:
        facts.append("but not in every dataset")
    if not report["has_text"]:
        facts.append("without text")
    if not report["has_durations"]:
        facts.append("without durations")
    return ", ".join(facts)


def _histogram_lines(edges: list[float], counts: list[int]) -> Iterator[str]:
    yield "Lengths"
    for low, high, count in zip(edges, edges[1:], counts, strict=False):
        yield f"  {low:5.1f} to {high:5.1f} s  {count:>9,}  {'#' * -(-count * HISTOGRAM_WIDTH // max(counts))}".rstrip()


def _first(names: list[str]) -> str:
    more = f" and {len(names) - LISTED_NAMES:,} more, which --json lists" if len(names) > LISTED_NAMES else ""
    return ", ".join(names[:LISTED_NAMES]) + more
