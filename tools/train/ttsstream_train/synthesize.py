"""Turns prompts into mels: python -m ttsstream_train.synthesize RUN PROMPTS --out URL."""

import io
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ttsstream.cli.console import command_line, reporting_errors, show

app = command_line()


@app.command()
@reporting_errors
def synthesize(
    checkpoint: Annotated[str, Argument(metavar="CHECKPOINT", help="A .pt file, or a run's folder for its newest.")],
    prompts: Annotated[Path, Argument(metavar="PROMPTS", help="A JSON list of script, spk_id and language.")],
    out: Annotated[str, Option(metavar="URL", help="The folder for the mels.")],
) -> None:
    """Write each prompt's mel, as float32 [n_mels, frames], to a file with the prompt's number, from 0000.npy."""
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
        show([f"{store.url_of(name)}  {mel.shape[1]} frames  {item['script']}"])


if __name__ == "__main__":
    app()
