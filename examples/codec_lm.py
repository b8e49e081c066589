"""A small codec language model: Mimi's tokens, packs, and Hugging Face's Trainer. It needs the extra `transformers`.

python -m examples.codec_lm derive URL
torchrun --nproc-per-node 2 -m examples.codec_lm train URL --out runs/lm

Run the second command again after a kill, on any number of ranks, and it goes on from its last checkpoint.
"""

import argparse
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import LlamaConfig, LlamaForCausalLM, MimiConfig, MimiModel, TrainingArguments, set_seed

from ttsstream import Packing, TTSDataset, Utterance
from ttsstream.hf import Trainer
from ttsstream_shard import derive

CODEBOOKS, CODEBOOK_SIZE = 4, 2048  # the first of Mimi's 32
# The vocabulary: the text's bytes, two marks, and then each codebook's codes.
SPEECH, END, FIRST_CODE = 256, 257, 258
IGNORED = -100
PACK_LENGTH = 1024


@cache
def load_codec(name: str) -> Any:
    return MimiModel.from_pretrained(name).to("cuda" if torch.cuda.is_available() else "cpu")


def tokenize(codec_name: str, utterance: Utterance) -> dict[str, NDArray[Any]]:
    codec = load_codec(codec_name)
    with torch.inference_mode():
        audio = torch.from_numpy(utterance.audio).to(codec.device)
        codes = codec.encode(audio[None, None], num_quantizers=CODEBOOKS).audio_codes[0]
    return {"codes": codes.short().cpu().numpy(), "text_ids": np.frombuffer(utterance.text.encode(), np.uint8)}


def derive_tokens(url: str, codec_name: str) -> None:
    config = MimiConfig.from_pretrained(codec_name)
    frame_rates = {"codes": config.frame_rate, "text_ids": None}
    overrides = {"audio.sample_rate": config.sampling_rate}
    derive(url, partial(tokenize, codec_name), frame_rates=frame_rates, overrides=overrides)


def build(utterance: Utterance) -> dict[str, NDArray[Any]]:
    """Return the text, and then the codes frame by frame. Only the speech is learned."""
    codes = FIRST_CODE + utterance["codes"] + CODEBOOK_SIZE * np.arange(CODEBOOKS)[:, None]
    prompt, speech = np.append(utterance["text_ids"], SPEECH), np.append(codes.T, END)
    return {"input_ids": np.append(prompt, speech), "labels": np.append(np.full(len(prompt), IGNORED), speech)}


def open_packs(url: str, split: str) -> TTSDataset:
    packing = Packing(build, length=PACK_LENGTH, extra=2)  # SPEECH and END
    overrides = {"batch.length_of": {"text_ids": 1, "codes": CODEBOOKS}, "select.max_seconds": 12}
    return TTSDataset(url, split=split, packing=packing, batch_size=1, overrides=overrides)


def make_model() -> Any:
    set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=FIRST_CODE + CODEBOOKS * CODEBOOK_SIZE, **sizes))


def make_trainer(url: str, out: Path, epochs: int, save_steps: int) -> Trainer:
    arguments = TrainingArguments(
        str(out),
        num_train_epochs=epochs,
        learning_rate=3e-3,
        save_steps=save_steps,
        logging_strategy="epoch",
        eval_strategy="epoch",
        use_cpu=not torch.cuda.is_available(),
        report_to=[],
    )
    return Trainer(make_model(), arguments, train_dataset=open_packs(url, "train"), eval_dataset=open_packs(url, "val"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["derive", "train"])
    parser.add_argument("url", help="A dataset with a val split.")
    parser.add_argument("--codec", default="kyutai/mimi", help="Its name on Hugging Face's hub, or a folder.")
    parser.add_argument("--out", type=Path, default=Path("runs/lm"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-steps", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.action == "derive":
        derive_tokens(arguments.url, arguments.codec)
        return
    trainer = make_trainer(arguments.url, arguments.out, arguments.epochs, arguments.save_steps)
    trainer.train(resume_from_checkpoint=any(arguments.out.glob("checkpoint-*/trainer_state.json")))
    trainer.save_model()


if __name__ == "__main__":
    main()
