"""The `ttsstream-export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ttsstream.cli.console import Url, Version, command_line, reporting_errors, show
from ttsstream.errors import SettingsError, suggest

app = command_line()


@app.command()
@reporting_errors
def export(
    url: Url,
    *,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    form: Annotated[
        str, Option("--as", metavar="FORM", help="filelist, fastpitch, nemo, lhotse or parquet.")
    ] = "filelist",
    mels: Annotated[bool, Option("--mels", help="With --as fastpitch: write the mels too.")] = False,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=null", help="Lift a stored filter, such as select.exclude_keys. May be repeated."),
    ] = None,
    version: Version = None,
) -> None:
    """Write a dataset back out as 16-bit WAV files with a list for each split, corpus and language, or as Parquet.

    Rows that the dataset's filters on labels, keys or numeric columns leave out are not written.

    sources.yaml and recipe.yaml convert the folder again to the same features. Only p_voiced differs, under fastpitch
    and nemo, and the rounding of clips that fastpitch resamples.
    Keys get the prefix wavs_ or mels_, except under lhotse and parquet. Your columns keep their names, types and
    frame rates. In JSON and Parquet, one that is named like a format's own field is written as user-NAME.

    A filelist has five columns, and a line break in a text becomes a space. A list cannot hold a bar, or a speaker or
    emotion with a line break or with spaces at its ends, so such a dataset needs --as nemo.
    """
    from ttsstream.writing import CORPUS_FILTERS, Store, open_snapshot, parse_assignments
    from ttsstream_shard.formats.exporter import Export
    from ttsstream_shard.formats.registry import writable

    if not (kind := writable().get(form)):
        raise SettingsError(f"--as {form} is unknown. {suggest(form, writable())}")
    if mels and not kind.has_mels:
        raise SettingsError("--mels writes FastPitch's mel files. Add --as fastpitch.")
    if "://" in str(out) or ":/" in str(out)[2:8]:
        raise SettingsError(f"--out {out}: an export goes to a local folder. Give its path.")
    given = parse_assignments(assignments or ())
    for key, value in given.items():
        if key not in CORPUS_FILTERS or value is not None:
            raise SettingsError(
                f"--set {key}: an export can only lift a filter, with null. {suggest(key, CORPUS_FILTERS)}"
            )
    show(Export(open_snapshot(Store(url), version), out, mels=mels, given=given).run(kind.write))
