"""Fine-tunes a language model to speak in Mimi's codec tokens. It needs the extra `transformers`."""

import argparse
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import transformers
from numpy.typing import NDArray

from ttsstream import Packing, TTSDataset, Utterance
from ttsstream.hf import Trainer
from ttsstream_shard import derive

CODEBOOKS, CODEBOOK_SIZE = 4, 2048  # the first 4 of Mimi's 32 codebooks
# The new tokens come after the model's own vocabulary: two marks, and then the codes of each codebook.
SPEECH, END = 0, 1
FIRST_CODES = 2 + CODEBOOK_SIZE * np.arange(CODEBOOKS)
NEW_TOKENS = 2 + CODEBOOK_SIZE * CODEBOOKS
PACK_LENGTH, MAX_SECONDS = 1024, 15  # 15 s are 750 codes, which leaves room for the text
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@cache
def load_tokenizers(codec_name: str, model_name: str) -> tuple[Any, Any]:
    codec = transformers.MimiModel.from_pretrained(codec_name).to(DEVICE)
    return codec, transformers.AutoTokenizer.from_pretrained(model_name)


def encode(codec_name: str, model_name: str, utterance: Utterance) -> dict[str, NDArray[Any]]:
    """Return one utterance's two new columns: codes [CODEBOOKS, frames] and text_ids [tokens]."""
    codec, tokenizer = load_tokenizers(codec_name, model_name)
    with torch.inference_mode():
        audio = torch.from_numpy(utterance.audio).to(DEVICE)
        codes = codec.encode(audio[None, None], num_quantizers=CODEBOOKS).audio_codes[0]
    return {"codes": codes.int().cpu().numpy(), "text_ids": np.array(tokenizer.encode(utterance.text), np.int32)}


def add_tokens(url: str, codec_name: str, model_name: str) -> None:
    config = transformers.MimiConfig.from_pretrained(codec_name)
    frame_rates = {"codes": config.frame_rate, "text_ids": None}  # None: the text does not run along time
    overrides = {"audio.sample_rate": config.sampling_rate}  # the rate of utterance.audio
    derive(url, partial(encode, codec_name, model_name), frame_rates=frame_rates, overrides=overrides)


def build(first_new: int, utterance: Utterance) -> dict[str, NDArray[Any]]:
    """Return one sequence: the text, SPEECH, the codes frame by frame, and END. Only the speech is learned."""
    prompt = np.append(utterance["text_ids"], first_new + SPEECH)
    speech = first_new + np.append(utterance["codes"].T + FIRST_CODES, END)
    return {"input_ids": np.append(prompt, speech), "labels": np.append(np.full(len(prompt), -100), speech)}


def open_packs(url: str, split: str, first_new: int) -> TTSDataset:
    packing = Packing(partial(build, first_new), length=PACK_LENGTH, extra=2)  # build adds SPEECH and END
    overrides = {"batch.length_of": {"text_ids": 1, "codes": CODEBOOKS}, "select.max_seconds": MAX_SECONDS}
    return TTSDataset(url, split=split, packing=packing, batch_size=1, overrides=overrides)


def make_trainer(url: str, model_name: str, out: Path, epochs: int, save_steps: int) -> Trainer:
    transformers.set_seed(0)  # for the embeddings of the new tokens
    model = transformers.AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    first_new = model.config.vocab_size
    model.resize_token_embeddings(first_new + NEW_TOKENS)
    arguments = transformers.TrainingArguments(
        str(out),
        num_train_epochs=epochs,
        learning_rate=3e-4,
        save_steps=save_steps,
        save_total_limit=2,
        logging_strategy="epoch",
        eval_strategy="epoch",
        use_cpu=DEVICE == "cpu",
        report_to=[],
    )
    data, val = open_packs(url, "train", first_new), open_packs(url, "val", first_new)
    return Trainer(model, arguments, train_dataset=data, eval_dataset=val)


def say(text: str, codec_name: str, model_name: str, run: Path) -> None:
    codec, tokenizer = load_tokenizers(codec_name, model_name)
    model = transformers.AutoModelForCausalLM.from_pretrained(run).to(DEVICE)
    first_new = model.config.vocab_size - NEW_TOKENS
    prompt = [*tokenizer.encode(text), first_new + SPEECH]

    def allowed_tokens(row: int, ids: torch.Tensor) -> list[int]:
        """The codebooks take turns, and the speech may end after a whole frame."""
        frames, codebook = divmod(len(ids) - len(prompt), CODEBOOKS)
        first = first_new + FIRST_CODES[codebook]
        tokens = list(range(first, first + CODEBOOK_SIZE))
        if frames > 0 and codebook == 0:
            tokens.append(first_new + END)
        return tokens

    ids = model.generate(
        torch.tensor([prompt], device=DEVICE),
        do_sample=True,
        prefix_allowed_tokens_fn=allowed_tokens,
        eos_token_id=first_new + END,
        pad_token_id=first_new + END,
        max_new_tokens=int(MAX_SECONDS * codec.config.frame_rate) * CODEBOOKS,
    )
    speech = ids[0, len(prompt) :].cpu().numpy() - first_new
    codes = (speech[speech != END].reshape(-1, CODEBOOKS) - FIRST_CODES).T
    with torch.inference_mode():
        audio = codec.decode(torch.tensor(codes[None], device=DEVICE)).audio_values[0, 0]
    soundfile.write(run / "speech.wav", audio.cpu().numpy(), codec.config.sampling_rate)
    print(f"Wrote {run / 'speech.wav'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["add-tokens", "train", "say"])
    parser.add_argument("input", help="A dataset with a val split, or for `say` the text.")
    parser.add_argument("--codec", default="kyutai/mimi", help="A name on the Hugging Face Hub, or a folder.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="The language model to start from.")
    parser.add_argument("--folder", type=Path, default=Path("runs/lm"), help="The folder of the trained model.")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-steps", type=int, default=100)
    options = parser.parse_args()
    if options.action == "add-tokens":
        add_tokens(options.input, options.codec, options.model)
    elif options.action == "train":
        trainer = make_trainer(options.input, options.model, options.folder, options.epochs, options.save_steps)
        trainer.train(resume_from_checkpoint=any(options.folder.glob("checkpoint-*/trainer_state.json")))
        trainer.save_model()
    else:
        say(options.input, options.codec, options.model, options.folder)


if __name__ == "__main__":
    main()
