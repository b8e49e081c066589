"""The results as Markdown. A figure is the median of the rounds, with the lowest and the highest."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any, get_args

from benchmarks.compare.pitch import LIBROSA
from benchmarks.compare.setups import (
    CLASSIC,
    DECODING,
    DEVICE,
    FFTS,
    HOST,
    IN_PLACE,
    INDEXED_LHOTSE,
    INDEXING,
    LONG_READS,
    PACKED_SOURCE,
    PEERS,
    TOKEN_PEERS,
    UNHEDGED,
    WEBDATASET,
    WITH_WORKERS,
    WITHOUT_BATCHES,
    Contender,
    Source,
)
from benchmarks.corpus import HOP, RATE
from benchmarks.figures import spread

Results = dict[str, Any]
Row = Sequence[object]


def markdown(results: Results) -> str:
    tables = {"loaders": _loaders, "workloads": _workloads, "pitch": _pitch, "conversion": _conversion}
    parts = [table for part, make in tables.items() if part in results for table in make(results[part])]
    return "\n\n".join([", ".join(f"{name}: {value}" for name, value in results["about"].items()), *parts])


def rates(result: Results) -> list[float]:
    """Return the frames a CPU-second in each round."""
    return [turn["frames"] / turn["cpu_seconds"] for turn in result["turns"]]


def _wall_rates(result: Results) -> list[float]:
    return [turn["rate"] for turn in result["turns"]]


def _ratios(above: Iterable[float], below: Iterable[float]) -> list[float]:
    """Each ratio is taken within a round."""
    return [one / other for one, other in zip(above, below, strict=True)]


def _thousands(values: Sequence[float]) -> str:
    return spread([value / 1000 for value in values], ",.0f")


def _table(header: Row, rows: Iterable[Row]) -> str:
    return "\n".join(
        f"| {' | '.join(map(str, row))} |".replace("  ", " ") for row in (header, ["---"] * len(header), *rows)
    )


def _total(result: Results, name: str) -> float:
    return float(sum(turn.get(name, 0) for turn in result["turns"]))


def _loaders(heats: Results) -> Iterator[str]:
    yield _table(("side by side", "ratio"), _side_by_side(heats))
    figures = ("1,000 frames a CPU-second", "1,000 frames a second", "padding", "peak memory")
    for heat, columns in (("peers", ()), ("paths", ("mean read",)), ("workers", ("workers",))):
        yield _table(("loader", "from", *columns, *figures), [_row(each, columns) for each in _ordered(heats[heat])])
    yield _table(
        ("loader", "from", "1,000 frames a second", "hedges"),
        [
            (each["name"], each["source"], _thousands(_wall_rates(each)), f"{_share(each, 'hedges', 'requests'):.1%}")
            for each in heats["stragglers"].values()
        ],
    )
    yield _table(
        ("loader", "from", "workers", "first batch", "resume at 90%", "resumes by"),
        [_start(each) for heat in heats.values() for each in _ordered(heat) if each["first_batch"]],
    )


def _side_by_side(heats: Results) -> Iterator[Row]:
    def ratio(heat: str, above: Contender, below: Contender, form: str, rates_of: Any = rates) -> str:
        ratios = _ratios(*(rates_of(heats[heat][each.label]) for each in (above, below)))
        return spread(ratios, form, "" if "%" in form else "×")

    source: Source
    for source in ("disk", "S3"):
        peers = [each.on(source) for each in (*PEERS, INDEXED_LHOTSE) if each.on(source).label in heats["peers"]]
        best = max(peers, key=lambda each: median(rates(heats["peers"][each.label])))
        yield (
            f"CPU features / the best peer, {best.name}, both from {source}",
            ratio("peers", HOST.on(source), best, ".2f"),
        )
    yield "CPU features / classic loader", ratio("peers", HOST, CLASSIC, ".1f")
    yield "CPU features / their FFTs alone", ratio("paths", HOST, FFTS, ".0%")
    for source in ("S3", "S3 with TLS"):
        yield f"CPU features from {source}, fully shuffled / from disk", ratio("paths", HOST.on(source), HOST, ".0%")
    yield "device features / CPU features, both from disk", ratio("paths", DEVICE, HOST, ".1f")
    for source in ("S3", "S3 with TLS"):
        name = f"device features from {source} in contiguous reads of 8 / CPU features from disk"
        yield name, ratio("paths", LONG_READS.on(source), HOST, ".2f")
    for each, note in ((HOST.on("slow store"), ""), (UNHEDGED, ", without hedges")):
        name = f"CPU features from the slow store / from the quick one, by the clock{note}"
        yield name, ratio("stragglers", each, HOST.on("quick store"), ".0%", _wall_rates)
    for each in (each for each in WITH_WORKERS[::-1] if each.label in heats["peers"]):
        name = f"two workers / one, by the clock: {each.name}"
        yield name, ratio("workers", each.with_workers(2), each.with_workers(1), ".2f", _wall_rates)


def _ordered(heat: Results) -> list[Results]:
    sources = get_args(Source)
    return sorted(heat.values(), key=lambda each: (each["workers"], sources.index(each["source"]), median(rates(each))))


def _share(result: Results, part: str, whole: str) -> float:
    return _total(result, part) / (_total(result, whole) or 1)


def _row(result: Results, columns: Sequence[str]) -> Row:
    has_batches, read = result["module"] not in WITHOUT_BATCHES, _share(result, "bytes", "requests")
    extras = {"workers": result["workers"], "mean read": f"{read / 1e6:.1f} MB" if read else ""}
    return (
        result["name"],
        result["source"],
        *(extras[name] for name in columns),
        _thousands(rates(result)),
        _thousands(_wall_rates(result)),
        f"{1 - _share(result, 'frames', 'padded_frames'):.1%}" if has_batches else "",
        f"{result['peak_bytes'] / 1e6:,.0f} MB" if has_batches else "",
    )


def _start(result: Results) -> Row:
    return (
        *(result[name] for name in ("name", "source", "workers")),
        *(spread(result[name], ".2f", " s") for name in ("first_batch", "resume")),
        result["resumes_by"] if result["resume"] else "",
    )


def _workloads(workloads: Results) -> Iterator[str]:
    header = ("clips a CPU-second", "webdataset", "the best peer", "ttsstream", "over webdataset", "over the best peer")
    rows = [_compare_with_peers(name, workload, IN_PLACE) for name, workload in workloads.items()]
    for name, workload in workloads.items():
        if PACKED_SOURCE.label in workload["contenders"]:
            rows.append(_compare_with_peers(f"{name}, packed with `audio.codec=source`", workload, PACKED_SOURCE))
    yield _table(header, rows)
    yield _table(("workload", "ttsstream", "over decoding alone with soundfile"), _compare_with_decoding(workloads))
    yield _table(
        (
            "workload",
            "loader",
            "clips a CPU-second",
            "padding",
            "peak memory",
            "read for a clip",
            "requests for a clip",
        ),
        [
            (name, *_describe_contender(result, workload))
            for name, workload in workloads.items()
            for result in sorted(workload["contenders"].values(), key=lambda each: median(rates(each)))
        ],
    )
    yield _table(
        ("workload", "clips", "kbit/s", "index and catalog, of the tars' size"),
        [
            (name, f"{each['clips']:,}", f"{each['kbit_per_second']:.0f}", f"{each['index_share']:.2%}")
            for name, each in workloads.items()
        ],
    )


def _clip_rates(result: Results, workload: Results) -> list[float]:
    """Return the clips of mean length that a CPU-second gave in each round."""
    return [rate / workload["mean_length"] for rate in rates(result)]


def _compare_with_peers(name: str, workload: Results, ours: Contender) -> Row:
    clips = {label: _clip_rates(result, workload) for label, result in workload["contenders"].items()}
    best = max((each for each in TOKEN_PEERS if each.label in clips), key=lambda each: median(clips[each.label]))
    return (
        name,
        f"{median(clips[WEBDATASET.label]):,.0f}",
        f"{median(clips[best.label]):,.0f}, {best.name}",
        f"{median(clips[ours.label]):,.0f}",
        *(spread(_ratios(clips[ours.label], clips[peer.label]), ".2f", "×") for peer in (WEBDATASET, best)),
    )


def _compare_with_decoding(workloads: Results) -> Iterator[Row]:
    for name, workload in workloads.items():
        results = workload["contenders"]
        for each, work in ((IN_PLACE, "loading"), (INDEXING, "indexing")):
            if each.label in results and DECODING.label in results:
                ratios = _ratios(rates(results[each.label]), rates(results[DECODING.label]))
                yield name, f"{work} in place", spread(ratios, ".2f", "×")


def _describe_contender(result: Results, workload: Results) -> Row:
    has_batches, is_ours = result["module"] not in WITHOUT_BATCHES, result["module"] == "ours"
    return (
        result["name"],
        spread(_clip_rates(result, workload), ",.0f"),
        f"{1 - _share(result, 'frames', 'padded_frames'):.1%}" if has_batches else "",
        f"{result['peak_bytes'] / 1e6:,.0f} MB" if has_batches else "",
        f"{_share(result, 'bytes', 'frames') * workload['mean_length'] / 1000:.0f} kB" if is_ours else "",
        f"{_share(result, 'requests', 'frames') * workload['mean_length']:.2f}" if is_ours else "",
    )


def _pitch(results: Results) -> Iterator[str]:
    against = {
        name: spread(_ratios(own, results["rates"][LIBROSA]), ".0f", "×") for name, own in results["rates"].items()
    }
    yield _table(
        ("pYIN", "frames a CPU-second", "times real time", "against librosa"),
        [
            (name, spread(own, ",.0f"), f"{median(own) * HOP / RATE:,.0f}", "" if name == LIBROSA else against[name])
            for name, own in results["rates"].items()
        ],
    )
    yield f"Flavor 0.11 gave librosa's pitch on {results['identical_frames']:,} of {results['frames']:,} frames."


def _conversion(results: Results) -> Iterator[str]:
    sides = ("librosa", "ttsstream", "less_start")
    rows: list[Row] = [
        (
            jobs,
            *(spread([rate * HOP / RATE for rate in result[side]], ",.0f") for side in sides),
            spread(_ratios(result["ttsstream"], result["librosa"]), ".0f", "×"),
            spread(result["start_seconds"], ".1f", " s"),
        )
        for jobs, result in results.items()
    ]
    scaling = [spread(_ratios(results["2"][side], results["1"][side]), ".2f", "×") for side in sides]
    header = ("librosa under joblib, times real time", "ttsstream-shard", "the same, less its start")
    yield _table(("processes", *header, "ratio, with the start", "start"), [*rows, ("two / one", *scaling, "", "")])
