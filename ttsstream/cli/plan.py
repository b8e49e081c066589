"""`ttsstream plan`: what an epoch will look like, without reading audio."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from ttsstream.cli import plan_flags as flags
from ttsstream.cli.console import AsJson, Urls, Version, open_source, show_report, size
from ttsstream.errors import counted

if TYPE_CHECKING:
    from ttsstream.data.mix import Mix
    from ttsstream.plan.epochs import Plan


def plan(
    context: Context,
    urls: Urls,
    *,
    batch_size: flags.BatchSize = None,
    max_frames: flags.MaxFrames = None,
    world_size: flags.WorldSize = 1,
    accumulation: flags.Accumulation = 1,
    drop_last: flags.DropLast = False,
    seed: flags.Seed = 0,
    epoch: flags.Epoch = 0,
    shuffle: flags.Shuffle = None,
    split: flags.Split = "train",
    config: flags.Config = None,
    assignments: flags.Assignments = None,
    step: Annotated[
        int | None,
        Option(
            min=0,
            max=10**12,
            metavar="N",
            help="List the utterances that each rank gets in this optimizer step. Step 0 is the first step of "
            "--epoch, and the count goes on through the later epochs.",
        ),
    ] = None,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Show how an epoch will be divided into batches, without reading audio.

    Examples:
        # Show the steps, padding, reads and length buckets of an epoch.
        ttsstream plan data/multi --batch-size 8
        # List the utterances that two GPUs get in step 3.
        ttsstream plan data/multi --batch-size 8 --world-size 2 --step 3

    Give the same options as your training job has. The command needs --batch-size, --max-frames or both.

    The plan is that of a run whose settings never change. If a run resumes with another global batch size, the rest of
    that epoch differs from the plan. The token counts come from the dataset's index, and not from your own tokenizer.
    """
    from ttsstream.data.selection import Selection
    from ttsstream.data.view import View
    from ttsstream.features.resolve import resolve
    from ttsstream.plan.summary import every_batch, summarize
    from ttsstream.recipe.load import parse_assignments

    overrides = parse_assignments(assignments or ())
    options = flags.plan_options(context.params, flags.take_groups(overrides))
    source = open_source(urls, version)
    view = View(source, overrides, config)
    resolution = resolve(view.batch_request(split=split, layout_takes_columns=False))
    selection = Selection(view, split, resolution, sampling=options.sampling)
    planned = selection.plan(options)
    if step is None:
        report = {"version": source.version, "filters": selection.report} | summarize(planned, epoch)
    else:
        epoch, step = epoch + step // planned.steps, step % planned.steps
        batches = islice(every_batch(planned, epoch, step), options.slots)
        report = {"epoch": epoch, "step": step, "batches": _describe(source, planned, list(batches))}
    show_report(report, _epoch_lines(report) if step is None else _step_lines(report), as_json)


def _describe(source: "Mix", planned: "Plan", batches: list[Any]) -> list[dict[str, Any]]:
    wanted = [idx for batch in batches for idx in batch.records["idx"].tolist()]
    entries = iter(source.look_up(wanted, "key", "audio", "speaker", "seconds", "text"))
    described = [
        {
            "rank": slot % planned.options.world_size,
            "micro_step": slot // planned.options.world_size,
            "utterances": [next(entries) | {"valid": i < batch.valid} for i in range(len(batch.records))],
        }
        for slot, batch in enumerate(batches)
    ]
    return sorted(described, key=lambda batch: batch["rank"])


def _step_lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"Epoch {report['epoch']}, step {report['step']}"
    for batch in report["batches"]:
        yield f"rank {batch['rank']}, micro-step {batch['micro_step']}"
        for entry in batch["utterances"]:
            filler = "" if entry["valid"] else "  (filler)"
            seconds = "" if entry["seconds"] is None else f"{entry['seconds']:.2f} s  "
            yield f"  {entry['key']}  {entry['audio']}  {entry['speaker']}  {seconds}{entry['text']}{filler}"


def _epoch_lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"Epoch {report['epoch']} of version {report['version']}"
    yield from (f"  filter      {line}" for line in report["filters"])
    fillers = counted(report["fillers"], "filler row")
    yield f"  utterances  {report['utterances']:,} from {report['selected']:,} selected, plus {fillers}"
    batches = counted(report["batches_per_rank"], "batch", "batches")
    yield f"  steps       {report['steps']:,}, which is {batches} on each rank"
    yield (
        f"  padding     {report['padding']:.1%} of the frames; "
        f"{report['step_padding']:.1%} if each batch were as long as the longest of its step"
    )
    largest = " x ".join(map(str, report["largest_shape"]))
    yield f"  shapes      {report['distinct_shapes']:,}; the largest is {largest} (utterances x frames x tokens)"
    yield from (f"              {' x '.join(map(str, shape))}" for shape in report["fixed_shapes"])
    yield f"  speakers    {report['speakers_per_batch']:.1f} in a batch, on average"
    requests = counted(report["requests"], "request")
    yield f"  reads       {requests}, {size(report['bytes'])}, {report['mean_run']:.2f} utterances in each on average"
    yield "Buckets       up to frames  utterances  global batch"
    for bucket in report["buckets"]:
        yield f"{bucket['max_frames']:>26,}{bucket['utterances']:>12,}{bucket['global_batch']:>14,}"
