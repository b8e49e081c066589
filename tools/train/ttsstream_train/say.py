"""The `ttsstream-say` command."""

from collections.abc import Mapping
from typing import Annotated

from typer import Argument, Option

from ttsstream.cli.app import command_line
from ttsstream.cli.console import duration, reporting_errors, show
from ttsstream.cli.vocoders import CHOICES, GRIFFIN_LIM, Vocoder
from ttsstream.errors import SettingsError, suggest

MAX_CHARACTERS = 2000
app = command_line()


@app.command("ttsstream-say")
@reporting_errors
def speak(
    run: Annotated[
        str,
        Argument(
            metavar="RUN",
            help="The model to speak with. Give the folder or URL of a training run to use its newest checkpoint, "
            "or give a .pt file.",
        ),
    ],
    text: Annotated[
        str, Argument(metavar="TEXT", help=f"The sentence to speak. It can have up to {MAX_CHARACTERS:,} characters.")
    ],
    *,
    out: Annotated[str, Option(metavar="URL", help="Write the speech to this WAV file.")] = "speech.wav",
    speaker: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Speak with this speaker's voice. You must choose one if the model has several speakers.",
        ),
    ] = None,
    language: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Read the text in this language, such as de_DE. The language chooses the phonemes, so only a "
            "model that was trained on IPA needs it.",
        ),
    ] = None,
    vocoder: Annotated[
        str, Option(metavar="NAME", help=f"Turn the mel into sound with this vocoder. {CHOICES}")
    ] = GRIFFIN_LIM,
) -> None:
    """Speak a text with a model that ttsstream-train has trained.

    Examples:
        # Write speech.wav with the newest checkpoint of a run.
        ttsstream-say runs/tiny "ha so" --speaker alto
        # Choose another voice and another file.
        ttsstream-say runs/tiny "fi hufa" --speaker bass --out bass.wav

    The command runs on the CPU, and it does not need the dataset. The first example of `ttsstream-train --help` makes
    runs/tiny.
    """
    if len(text) > MAX_CHARACTERS:
        raise SettingsError(f"The text has {len(text):,} characters. Split it into parts of up to {MAX_CHARACTERS:,}.")
    if not out.lower().endswith(".wav"):
        raise SettingsError(f"--out {out}: the result is a WAV file. Give a name that ends in .wav.")
    import torch

    from ttsstream.runs.files import store_and_name
    from ttsstream_train.checkpoints import load_model

    model, frontend = load_model(run)
    voice = Vocoder(vocoder, frontend.recipe)
    speaker_id = _id_of("--speaker", speaker, frontend.speaker_ids)
    if language is not None:
        _id_of("--language", language, frontend.accent_ids)
    if not (text.strip() and (tokens := frontend.encode(text, language))):
        raise SettingsError(f"The text {text!r:.80} has nothing that this model can speak. Give a sentence.")
    mel = model.synthesize(torch.tensor(tokens), speaker_id).numpy()
    store, name = store_and_name(out)
    store.write(name, voice.wav(mel))
    show([f"{out}  {duration(mel.shape[1] * frontend.recipe.mel.hop_length / voice.sample_rate)}"])


def _id_of(flag: str, name: str | None, ids: Mapping[str, int]) -> int:
    if name is None and len(ids) > 1:
        raise SettingsError(f"{flag} is missing, and the model has {len(ids):,}. {suggest('', ids)}")
    if name is not None and name not in ids:
        raise SettingsError(f"{flag} {name}: the model does not know that one. {suggest(name, ids)}")
    return next(iter(ids.values())) if name is None else ids[name]


if __name__ == "__main__":
    app()
