"""Does a model learn to speak from our batches? python -m benchmarks.speech [FOLDER]...

It trains the small model, has it speak its training sentences, and has Whisper write them down. That needs
`pip install transformers jiwer`, and downloads the recognizer from the Hugging Face Hub.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import jiwer
import numpy as np
import soundfile
import soxr
import torch
import typer
from numpy.typing import NDArray
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from benchmarks.training import FOLDERS, dataset, train
from ttsstream import TTSDataset
from ttsstream.cli.vocoders import GRIFFIN_LIM, Vocoder
from ttsstream.frontend.text.english import clean_english
from ttsstream_train.checkpoints import load_model

RECOGNIZER, ITS_RATE = "openai/whisper-base", 16000


def main(
    folders: Annotated[list[Path] | None, typer.Argument()] = None, steps: int = 2000, out: Path = Path("build/speech")
) -> None:
    dataset(folders or FOLDERS, out / "data")
    train(out / "data", out / "run", steps, "--steps-per-checkpoint", "500")
    model, frontend = load_model(str(out / "run"))
    data, vocoder = TTSDataset(out / "data", batch_size=1), Vocoder(GRIFFIN_LIM, frontend.recipe)
    utterances = [data.utterance(key) for key in data.catalog["key"].to_pylist()]
    sounds = {
        "recordings": [each.audio for each in utterances],
        "true-mels": [vocoder(each["mel"]) for each in utterances],
        "model": [vocoder(model.synthesize(torch.tensor(frontend.encode(e.text)), 0).numpy()) for e in utterances],
    }
    texts, transcribe = [words(each.text) for each in utterances], recognizer(vocoder.sample_rate)
    seconds = sum(len(each.audio) for each in utterances) / vocoder.sample_rate
    print(f"{len(texts)} clips, {seconds:.0f} s, {sum(len(text.split()) for text in texts)} words, {steps} steps")
    print("| speech | word error rate |\n| --- | --- |")
    for name, clips in sounds.items():
        (out / name).mkdir(exist_ok=True)
        for utterance, audio in zip(utterances, clips, strict=True):
            soundfile.write(out / name / f"{utterance.key}.wav", audio, vocoder.sample_rate)
        heard = [words(transcribe(audio)) for audio in clips]
        (out / name / "heard.json").write_text(json.dumps(list(zip(texts, heard, strict=True)), indent=1))
        print(f"| {name} | {jiwer.wer(texts, heard):.1%} |", flush=True)


def words(text: str) -> str:
    """Lower case, with numbers spelled out and without punctuation."""
    return " ".join("".join(c if c.isalpha() else " " for c in clean_english(text).replace("'", "")).split())


def recognizer(sample_rate: int) -> Callable[[NDArray[np.float32]], str]:
    processor = WhisperProcessor.from_pretrained(RECOGNIZER)
    whisper = WhisperForConditionalGeneration.from_pretrained(RECOGNIZER)

    def transcribe(audio: NDArray[np.float32]) -> str:
        heard = processor(soxr.resample(audio, sample_rate, ITS_RATE), sampling_rate=ITS_RATE, return_tensors="pt")
        ids = whisper.generate(heard.input_features, language="en", task="transcribe", max_new_tokens=100)
        return str(processor.batch_decode(ids, skip_special_tokens=True)[0])

    return transcribe


if __name__ == "__main__":
    typer.run(main)
