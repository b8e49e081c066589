"""The `ttsstream-export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ttsstream.cli.app import command_line
from ttsstream.cli.console import Url, Version, reporting_errors, require_local, show
from ttsstream.errors import SettingsError, suggest

app = command_line()


@app.command("ttsstream-export")
@reporting_errors
def export(
    url: Url,
    *,
    out: Annotated[
        Path, Option(metavar="DIR", help="Write the files to this local folder, which must be new or empty.")
    ],
    form: Annotated[
        str, Option("--as", metavar="FORM", help="Write this format: filelist, fastpitch, nemo, lhotse or parquet.")
    ] = "filelist",
    mels: Annotated[bool, Option("--mels", help="Also write the mel spectrograms. This needs --as fastpitch.")] = False,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=null",
            help="Turn off a filter that is stored in the dataset, as in select.exclude_keys=null, so that its "
            "rows are exported too. You can repeat this option.",
        ),
    ] = None,
    version: Version = None,
) -> None:
    """Write a dataset back out as WAV files with file lists, or as Parquet.

    Examples:
        # Write WAV files and file lists.
        ttsstream-export data/multi --out exported
        # Write WAV files and NeMo manifests.
        ttsstream-export data/multi --out exported-nemo --as nemo

    The WAV files have 16 bits. There is one file list for each split, corpus and language. The export skips the rows
    that the dataset's filters on labels, keys or numeric columns leave out.

    The folder also gets sources.yaml and recipe.yaml. With those two files, ttsstream-shard converts the folder back
    into a dataset with the same features. There are two exceptions: p_voiced differs after --as fastpitch and --as
    nemo, and clips that --as fastpitch resamples are rounded. In the new dataset, the keys start with wavs_ or mels_,
    except after --as lhotse and --as parquet.

    Your own columns keep their names, types and frame rates. In JSON and Parquet, a column that has the name of one of
    the format's own fields is written as user-NAME.

    The format filelist has five columns, and it replaces a line break in a text with a space. A file list cannot hold
    the character |. It also cannot hold a speaker or an emotion that has a line break, or spaces at its ends. Export
    such a dataset with --as nemo.
    """
    from ttsstream.writing import CORPUS_FILTERS, Store, open_snapshot, parse_assignments
    from ttsstream_shard.formats.exporter import Export
    from ttsstream_shard.formats.registry import writable

    if not (kind := writable().get(form)):
        raise SettingsError(f"--as {form} is unknown. {suggest(form, writable())}")
    if mels and not kind.has_mels:
        raise SettingsError("--mels writes FastPitch's mel files. Add --as fastpitch.")
    require_local(out)
    given = parse_assignments(assignments or ())
    for key, value in given.items():
        if key not in CORPUS_FILTERS or value is not None:
            raise SettingsError(
                f"--set {key}: an export can only lift a filter, with null. {suggest(key, CORPUS_FILTERS)}"
            )
    show(Export(open_snapshot(Store(url), version), out, mels=mels, given=given).run(kind.write))
