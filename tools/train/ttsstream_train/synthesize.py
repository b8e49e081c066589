"""Turns prompts into mels: python -m ttsstream_train.synthesize RUN PROMPTS --out URL."""

import io
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ttsstream.cli.app import command_line
from ttsstream.cli.console import reporting_errors, show
from ttsstream.errors import counted

app = command_line()


@app.command("python -m ttsstream_train.synthesize")
@reporting_errors
def synthesize(
    checkpoint: Annotated[
        str,
        Argument(
            metavar="CHECKPOINT",
            help="The model to use. Give a .pt file, or the folder of a training run to use its newest checkpoint.",
        ),
    ],
    prompts: Annotated[
        Path,
        Argument(
            metavar="PROMPTS",
            help="The JSON file with the prompts. It holds a list of objects with the fields script (the text), "
            "spk_id (the speaker's name) and language.",
        ),
    ],
    out: Annotated[str, Option(metavar="URL", help="Write the mels to this folder.")],
) -> None:
    """Turn a file of prompts into mel spectrograms, with a model that ttsstream-train has trained.

    Examples:
        # Use the newest checkpoint of a run.
        python -m ttsstream_train.synthesize runs/tiny data/corpus/prompts.json --out mels
        # Use one particular checkpoint.
        python -m ttsstream_train.synthesize runs/tiny/checkpoints/step-00000020.pt data/corpus/prompts.json --out mels

    Each mel is saved as a float32 array [n_mels, frames]. The files are numbered in the order of the prompts, starting
    with 0000.npy. The first example of `ttsstream-train --help` makes runs/tiny.
    """
    import numpy as np

    from ttsstream import PromptDataset
    from ttsstream.storage.store import Store
    from ttsstream_train.checkpoints import load_model

    model, frontend = load_model(checkpoint)
    store, items = Store(out), PromptDataset(prompts, frontend)
    for number in range(len(items)):
        item, name = items[number], f"{number:04d}.npy"
        speakers = {part: int(item[f"{part}_spk_id"]) for part in ("duration", "f0", "energy")}
        mel = model.synthesize(item["text_encoded"], item["decoder_spk_id"], speakers)
        np.save(file := io.BytesIO(), mel.contiguous().numpy())
        store.write(name, file.getvalue())
        show([f"{store.url_of(name)}  {counted(mel.shape[1], 'frame')}  {item['script']}"])


if __name__ == "__main__":
    app()
