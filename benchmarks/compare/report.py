"""The results as Markdown. A figure is the median of the rounds, with the lowest and the highest."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any

from benchmarks.compare.pitch import LIBROSA, OURS
from benchmarks.compare.setups import (
    CLASSIC,
    DEVICE,
    FFTS,
    HOST,
    LHOTSE,
    LONG_READS,
    STARTED,
    WEBDATASET,
    WHOLE_LOADERS,
    Contender,
)
from benchmarks.corpus import HOP, RATE

Results = dict[str, Any]
Row = Sequence[object]
IDENTICAL_SHARE = 0.999


def markdown(results: Results) -> str:
    tables = {"loaders": _loaders, "pitch": _pitch, "conversion": _conversion}
    parts = [table for part, make in tables.items() if part in results for table in make(results[part])]
    if targets := list(_targets(results)):
        parts.append(_table(("side by side, per core", "target", "measured", "met"), targets))
    return "\n\n".join([", ".join(f"{name}: {value}" for name, value in results["about"].items()), *parts])


def rates(result: Results, clock: str = "cpu_seconds") -> list[float]:
    return [turn["frames"] / turn[clock] for turn in result["turns"]]


def _ratios(above: Iterable[float], below: Iterable[float]) -> list[float]:
    """Each ratio is taken within a round."""
    return [one / other for one, other in zip(above, below, strict=True)]


def _spread(values: Sequence[float], form: str, unit: str = "") -> str:
    ends = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
    return f"{median(values):{form}}{unit}{ends}" if values else ""


def _thousands(values: Sequence[float]) -> str:
    return _spread([value / 1000 for value in values], ",.0f")


def _table(header: Row, rows: Iterable[Row]) -> str:
    return "\n".join(
        f"| {' | '.join(map(str, row))} |".replace("  ", " ") for row in (header, ["---"] * len(header), *rows)
    )


def _total(result: Results, name: str) -> float:
    return float(sum(turn.get(name, 0) for turn in result["turns"]))


def _loaders(results: Results) -> Iterator[str]:
    sources = ("disk", "memory", "cache", "S3")
    ordered = sorted(results.values(), key=lambda result: (result["workers"], sources.index(result["source"])))
    header = ("loader", "from", "workers", "1,000 frames a CPU-second", "against classic", "1,000 frames a second")
    yield _table(
        (*header, "padding", "mean read", "peak memory"),
        [_throughput(each, rates(results[CLASSIC.label])) for each in ordered],
    )
    yield _table(
        ("loader", "two workers / one, in frames a second"),
        [(each.name, _spread(_scaling(results, each), ".2f", "×")) for each in WHOLE_LOADERS],
    )
    yield _table(
        ("loader", "from", "workers", "first batch", "resume at 90%", "resumes by"),
        [_start(results[each.label]) for each in STARTED],
    )


def _throughput(result: Results, classic: list[float]) -> Row:
    padding, has_batches = 1 - _total(result, "frames") / _total(result, "padded_frames"), result["module"] != "limits"
    return (
        *(result[name] for name in ("name", "source", "workers")),
        _thousands(rates(result)),
        _spread(_ratios(rates(result), classic), ".1f", "×"),
        _thousands(rates(result, "wall_seconds")),
        f"{padding:.1%}" if has_batches else "",
        _mean_read(result),
        f"{result['peak_bytes'] / 1e6:,.0f} MB" if has_batches else "",
    )


def _mean_read(result: Results) -> str:
    requests = _total(result, "requests")
    return f"{_total(result, 'bytes') / requests / 1e6:.1f} MB" if requests else ""


def _start(result: Results) -> Row:
    return (
        *(result[name] for name in ("name", "source", "workers")),
        *(_spread(result[name], ".2f", " s") for name in ("first_batch", "resume")),
        result["resumes_by"] if result["resume"] else "",
    )


def _scaling(results: Results, contender: Contender) -> list[float]:
    return _ratios(*(rates(results[contender.with_workers(n).label], "wall_seconds") for n in (2, 1)))


def _pitch(results: Results) -> Iterator[str]:
    against = {
        name: _spread(_ratios(own, results["rates"][LIBROSA]), ".0f", "×") for name, own in results["rates"].items()
    }
    yield _table(
        ("pYIN", "frames a CPU-second", "times real time", "against librosa"),
        [
            (name, _spread(own, ",.0f"), f"{median(own) * HOP / RATE:,.0f}", "" if name == LIBROSA else against[name])
            for name, own in results["rates"].items()
        ],
    )
    yield f"Flavor 0.11 gave librosa's pitch on {results['identical_frames']:,} of {results['frames']:,} frames."


def _conversion(results: Results) -> Iterator[str]:
    sides = ("librosa", "ttsstream", "less_start")
    rows: list[Row] = [
        (
            jobs,
            *(_spread([rate * HOP / RATE for rate in result[side]], ",.0f") for side in sides),
            _spread(_ratios(result["ttsstream"], result["librosa"]), ".0f", "×"),
            _spread(result["start_seconds"], ".1f", " s"),
        )
        for jobs, result in results.items()
    ]
    scaling = [_spread(_ratios(results["2"][side], results["1"][side]), ".2f", "×") for side in sides]
    header = ("librosa under joblib, times real time", "ttsstream-shard", "the same, less its start")
    yield _table(("processes", *header, "ratio, with the start", "start"), [*rows, ("two / one", *scaling, "", "")])


def _targets(results: Results) -> Iterator[Row]:
    if loaders := results.get("loaders"):
        host = rates(loaders[HOST.label])
        peer = max((rates(loaders[each.label]) for each in (WEBDATASET, LHOTSE)), key=median)
        device = min((rates(loaders[each.label]) for each in (DEVICE, DEVICE.on("cache"))), key=median)
        long_reads = loaders[LONG_READS.label]
        yield _target("host path / classic loader", 10, _ratios(host, rates(loaders[CLASSIC.label])))
        yield _target("host path / the faster of webdataset and Lhotse", 3, _ratios(host, peer))
        yield _target("host path / its FFTs alone", 0.3, _ratios(host, rates(loaders[FFTS.label])))
        yield _target("the device path's host side / host path, the slower of disk and cache", 8, _ratios(device, host))
        name = f"the device path's host side, from S3 in reads of {_mean_read(long_reads)} / host path from disk"
        yield _target(name, 3, _ratios(rates(long_reads), host))
    if pitch := results.get("pitch"):
        share, ratios = pitch["identical_frames"] / pitch["frames"], _ratios(*map(pitch["rates"].get, (OURS, LIBROSA)))
        yield _target(f"pYIN / librosa, with {share:.2%} of frames identical", 120, ratios, share >= IDENTICAL_SHARE)
    if loaders:
        yield _target("two workers / one", 1.7, _scaling(loaders, HOST))


def _target(name: str, target: float, ratios: list[float], condition: bool = True) -> Row:
    met = "yes" if condition and median(ratios) >= target else "no"
    if target < 1:
        return name, f"{target:.0%}", _spread(ratios, ".0%"), met
    return name, f"{target}×", _spread(ratios, ".2f" if target < 5 else ".1f", "×"), met
