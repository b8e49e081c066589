"""`ttsstream info`: what a dataset holds."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ttsstream.cli.console import AsJson, Url, Version, duration, open_source, show, show_json, size

if TYPE_CHECKING:
    from ttsstream.datasets.packed import PackedDataset

LISTED_NAMES = 8
HISTOGRAM_BINS, HISTOGRAM_WIDTH = 10, 40


def info(url: Url, *, version: Version = None, as_json: AsJson = False) -> None:
    """Show a dataset's size, splits, speakers, lengths, recipe and rejected rows."""
    report = _report(open_source(url, version))
    if as_json:
        show_json(report)
    else:
        show(_lines(report))


def _report(source: "PackedDataset") -> dict[str, Any]:
    import numpy as np

    from ttsstream.datasets.view import View
    from ttsstream.format.columns import LABELS

    manifest, index = source.manifest, source.index()
    seconds = index["samples"] / manifest.recipe.audio.sample_rate
    report: dict[str, Any] = {
        "url": source.store.url,
        "version": manifest.version,
        "format_version": manifest.format_version,
        "utterances": len(index),
        "seconds": round(seconds.sum(), 3),
        "hours": round(seconds.sum() / 3600, 4),
        "sample_rates": list(source.rates),
        "has_text": source.has_text,
        "shards": len(manifest.shards),
        "bytes": sum(shard.bytes for shard in manifest.shards),
        **manifest.totals.model_dump(),
    }
    for column, table in LABELS.items():
        ids = getattr(manifest.tables, table)
        counts, sums = (np.bincount(index[column], weights, max(ids.values()) + 1) for weights in (None, seconds))
        report[table] = {
            name: {"id": number, "utterances": int(counts[number]), "seconds": round(sums[number], 3)}
            for name, number in ids.items()
        }
    counts, edges = np.histogram(seconds, HISTOGRAM_BINS)
    report["lengths"] = {"edges": edges.round(3).tolist(), "utterances": counts.tolist()}
    frontend = View(source).frontend(measures=False)  # a recipe may give the model other ids than the index has
    return report | {
        "speaker_ids": frontend.speaker_ids,
        "accent_ids": frontend.accent_ids,
        "symbols": frontend.symbols,
        "dropped_symbols": manifest.tables.dropped_symbols,
        "recipe": manifest.recipe.model_dump(mode="json"),
    }


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['url']}, version {report['version']} (format {report['format_version']})"
    yield f"  utterances  {report['utterances']:,}, {duration(report['seconds'])}"
    yield f"  shards      {report['shards']:,}, {size(report['bytes'])}"
    rates = _first([f"{rate:,}" for rate in report["sample_rates"]])
    yield f"  audio       {rates} Hz{', without text' * (not report['has_text'])}"
    for table in ("splits", "corpora", "speakers", "emotions", "languages"):
        largest = sorted(report[table].items(), key=lambda item: -item[1]["seconds"])
        names = [f"{name} ({entry['utterances']:,}, {duration(entry['seconds'])})" for name, entry in largest]
        yield f"  {table:<10}  {_first(names)}"
    for label, table in (("speaker id", "speaker_ids"), ("accent id", "accent_ids")):
        yield f"  {label:<10}  {_first([f'{name} {number}' for name, number in report[table].items()])}"
    yield f"  symbols     {len(report['symbols']):,}, with the padding"
    if dropped := [f"{symbol!r} ({count:,})" for symbol, count in report["dropped_symbols"].items()]:
        yield f"  dropped     {_first(dropped)}, which the symbol table lacks"
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in report["rejected"].items())
    yield f"  rejected    {reasons}; see rejected.jsonl" if reasons else "  rejected    none"
    yield "Lengths"
    edges, counts = report["lengths"]["edges"], report["lengths"]["utterances"]
    for low, high, count in zip(edges, edges[1:], counts, strict=False):
        yield f"  {low:5.1f} to {high:5.1f} s  {count:>9,}  {'#' * -(-count * HISTOGRAM_WIDTH // max(counts))}".rstrip()
    yield "Recipe"
    for section, settings in report["recipe"].items():
        values = [f"{key}={value}" for key, value in settings.items() if value is not None]
        yield f"  {section:<10}  {' '.join(values) or 'none'}"


def _first(names: list[str]) -> str:
    more = f" and {len(names) - LISTED_NAMES:,} more" if len(names) > LISTED_NAMES else ""
    return ", ".join(names[:LISTED_NAMES]) + more
