"""The `ttsstream-shard` command."""

import signal
import sys
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ttsstream.cli.console import command_line, reporting_errors, say, show
from ttsstream.errors import SettingsError

app = command_line()


@app.command()
@reporting_errors
def shard(
    sources: Annotated[
        list[Path], Argument(metavar="SOURCE...", help="LJSpeech's metadata.csv, or lists with | between columns.")
    ],
    *,
    out: Annotated[str, Option(metavar="URL", help="A folder, or a URL such as s3://bucket/name.")],
    audio_root: Annotated[
        Path | None, Option(metavar="DIR", help="Where the listed paths start. Default: beside each list.")
    ] = None,
    config: Annotated[
        str, Option(metavar="PRESET|FILE", help="The recipe: default, radmmm or a YAML file.")
    ] = "default",
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a recipe key. May be repeated.")
    ] = None,
    workers: Annotated[int, Option(metavar="N", help="Processes; -1 means all the cores that it is allowed.")] = -1,
    columns: Annotated[
        str | None, Option(metavar="NAMES", help="The lists' columns in order, such as audio,text,speaker.")
    ] = None,
    language: Annotated[
        str | None, Option(metavar="NAME", help="Default: the list's name if it is like de_DE, else en_US.")
    ] = None,
    val: Annotated[str | None, Option(metavar="LIST|FRACTION", help="Rows to hold out for validation.")] = None,
    test: Annotated[str | None, Option(metavar="LIST|FRACTION", help="Rows to hold out for testing.")] = None,
    shard_size: Annotated[str, Option(metavar="SIZE", help="About how large a shard is.")] = "256MB",
    strict: Annotated[bool, Option("--strict", help="Fail at a bad row, and publish nothing.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Publish a new version where a dataset exists.")] = False,
) -> None:
    """Pack audio, text, speakers and f0 into WebDataset shards that ttsstream streams."""
    from ttsstream.recipe.load import configured
    from ttsstream.storage.store import Store
    from ttsstream_shard import report
    from ttsstream_shard.convert import Conversion, refuse_existing
    from ttsstream_shard.corpora.filelist import ListOptions, parse_columns
    from ttsstream_shard.gather import gather, parse_split
    from ttsstream_shard.prepare import recipe_warnings, warm_up
    from ttsstream_shard.workers import worker_count

    started = time.monotonic()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the scratch folder is removed
    recipe, store, workers = configured(config, assignments or ()), Store(out), worker_count(workers)
    options = ListOptions(columns=parse_columns(columns) if columns else None, audio_root=audio_root, language=language)
    held_out = {split: parse_split(f"--{split}", value) for split, value in (("val", val), ("test", test)) if value}
    shard_bytes = _parse_size(shard_size)
    if not overwrite:
        refuse_existing(store)
    corpus = gather(sources, held_out, options, say)
    say("Loading the f0 tracker; its first run on a machine compiles it")
    warm_up(recipe)
    for warning in recipe_warnings(recipe):
        say(f"warning: {warning}")
    conversion = Conversion(
        corpus=corpus,
        recipe=recipe,
        store=store,
        workers=workers,
        shard_size=shard_bytes,
        strict=strict,
        overwrite=overwrite,
    )
    with report.progress(len(corpus.rows)) as advance:
        manifest = conversion.run(advance)
    show(report.summary(manifest, corpus, store, time.monotonic() - started, workers))


def _parse_size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        count = int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        count = 0
    if count < 10_000:
        raise SettingsError(f"--shard-size {text}: give a size of at least 10KB with its unit, such as 256MB.")
    return count
