"""`ttsstream bench`: how fast this machine loads a dataset, what limits it, and how many workers it needs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ttsstream.cli import console
from ttsstream.cli.console import AsJson, Urls, Version
from ttsstream.cli.plan_flags import Assignments, BatchSize, Config, MaxFrames, Split, take_groups
from ttsstream.errors import counted

MEASUREMENT = "Measurement"
A100_FRAMES = 127_840  # a second, in FastPitch's training: an eighth of NVIDIA's figure for eight
HEADROOM = 1.25
LONG_EPOCH = 10_000  # steps, so that a small dataset's restarts are not timed
THREAD_SHARE = 0.15  # of a core; a busier thread would slow the trainer, whose Python lock it shares
WAITING = "waiting for the store"
FIXES = {
    WAITING: "Cache the data with --cache-dir, or raise Storage.connections and Storage.read_ahead_bytes.",
    "reading": "Each request costs CPU time. To make fewer requests, raise sampling.run_length or use a cache.",
    "decoding": "Compressed audio takes far longer than audio.codec=wav. `ttsstream doctor` checks the decoders.",
    "text": "Long texts and mixed phonemes cost the most.",
    "segments": "A segment of compressed audio takes longer than one of audio.codec=wav.",
    "resampling": "Convert the dataset at the recipe's rate, and with its f0 if that is wanted.",
    "augmentation": "Each changed utterance goes through Praat and pYIN; lower the probabilities in augment.changes.",
    "features": 'Pass features="device" to compute the features on the accelerator.',
    "padding": 'With features="device", the workers have less to pad.',
}


def bench(
    urls: Urls,
    *,
    target: Annotated[
        int,
        Option(
            min=1,
            metavar="N",
            rich_help_panel=MEASUREMENT,
            help="Suggest enough workers for a rank that trains on N mel frames a second. The default is the speed "
            "of FastPitch on one A100.",
        ),
    ] = A100_FRAMES,
    seconds: Annotated[
        float,
        Option(
            min=0.01,
            max=3600,
            metavar="SECONDS",
            rich_help_panel=MEASUREMENT,
            help="Run each measurement for this long, from 0.01 to 3600 seconds.",
        ),
    ] = 3,
    device: Annotated[
        str | None,
        Option(
            metavar="NAME", rich_help_panel=MEASUREMENT, help="Also time DeviceFeatures on this device, such as cuda."
        ),
    ] = None,
    cache_dir: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            rich_help_panel=MEASUREMENT,
            help="Read through a cache in this folder. Give the Storage.cache_dir of your training job.",
        ),
    ] = None,
    batch_size: BatchSize = None,
    max_frames: MaxFrames = None,
    split: Split = "train",
    config: Config = None,
    assignments: Assignments = None,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Measure how fast this machine loads a dataset, and suggest a number of workers.

    Examples:
        # Time each stage and the whole loader, and name the slowest stage.
        ttsstream bench data/multi
        # Find the workers for a model that trains on 50,000 frames a second.
        ttsstream bench data/multi --batch-size 16 --target 50000

    A batch holds 32 utterances unless you give --batch-size or --max-frames. The measurement does not run your own
    tokenizer or hooks.

    The measurement fills the cache. A local folder that was read recently comes from memory, so it looks faster than
    its disk is.

    The suggested workers deliver 25% more than the target. The suggestion assumes that each worker adds the same speed,
    which holds until the cores or the network are fully used. For device features it is 0 workers if a thread of the
    training process would need less than 15% of a core.
    """
    from joblib import cpu_count

    from ttsstream.cli import timing
    from ttsstream.dataset import TTSDataset
    from ttsstream.recipe.load import parse_assignments

    overrides = parse_assignments(assignments or ())
    groups = take_groups(overrides)
    groups["sampling"] = replace(groups["sampling"], steps_per_epoch=LONG_EPOCH)
    dataset = partial(
        TTSDataset,
        console.urls_in(urls),
        split=split,
        batch_size=32 if batch_size is None and max_frames is None else batch_size,
        max_frames=max_frames,
        world_size=1,
        rank=0,
        storage=console.quick_storage(cache_dir=cache_dir),
        **groups,
        config=config,
        overrides=overrides,
    )
    data = dataset(version=version)
    timing.use_one_thread()
    console.say(f"Measuring for {(6 if device else 5) * seconds:g} s")
    # Each has a seed of its own, so that none reads just what another has left in a cache.
    raw = dataset(version=data.version, seed=1, features="device")
    on_device = timing.device_rate(raw, device, seconds).wall if device else None
    stages = timing.stage_rates(dataset(version=data.version, seed=2), seconds)
    loaders = {"host": timing.loader_rate(data, 1, seconds), "device": timing.loader_rate(raw, 1, seconds)}
    raw.set_epoch(1)
    thread = timing.loader_rate(raw, 0, seconds) if raw.reader.suits_a_thread else None

    costs = {name: 1 / rate.cpu for name, rate in stages.items()}
    waits = 1 / stages["reading"].wall > HEADROOM * sum(costs.values())  # reading runs beside the other stages
    recipe = data.frontend.recipe
    report = {
        "version": data.version,
        "cores": cpu_count(),
        "target": target,
        "frames_per_audio_second": recipe.audio.sample_rate / recipe.mel.hop_length,
        "stages": {
            name: {"frames_per_second": rate.wall, "cpu_share": costs[name] / sum(costs.values())}
            for name, rate in stages.items()
        },
        "limit": WAITING if waits else max(costs, key=costs.__getitem__),
        "loaders": {name: rate.wall for name, rate in loaders.items()} | {"thread": thread and thread.wall},
        "workers": {name: math.ceil(HEADROOM * target / rate.wall) for name, rate in loaders.items()},
        "device_features": on_device,
    }
    if thread and target < min(THREAD_SHARE * thread.cpu, thread.wall / HEADROOM):
        report["workers"]["device"] = 0
    console.show_report(report, _lines(report), as_json)


def _lines(report: dict[str, Any]) -> Iterator[str]:
    def row(name: str, rate: float) -> str:
        return f"  {name:<34}{rate:>12,.0f}{rate / report['frames_per_audio_second']:>12,.0f}x"

    yield f"{'Each stage alone':<36}{'frames/s':>12}{'real time':>13}{'CPU':>6}"
    for name, stage in report["stages"].items():
        yield f"{row(name, stage['frames_per_second'])}{stage['cpu_share']:>6.0%}"
    yield "The whole loader"
    yield row('features="host", one worker', report["loaders"]["host"])
    yield row('features="device", one worker', report["loaders"]["device"])
    if report["loaders"]["thread"]:
        yield row('features="device", a thread', report["loaders"]["thread"])
    if report["device_features"]:
        yield row("DeviceFeatures, on the device", report["device_features"])
    yield f"The slowest stage is {report['limit']}. {FIXES[report['limit']]}"
    host, device = report["workers"].values()
    yield (
        f"To train on {report['target']:,} frames/s, give each rank num_workers={host}, "
        f'or num_workers={device} with features="device".'
    )
    if host > report["cores"] and report["limit"] != WAITING:
        yield f"This machine has only {counted(report['cores'], 'core')} for all its ranks."
