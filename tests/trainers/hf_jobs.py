"""Tiny language models under ttsstream.hf.Trainer.

hf_jobs.py JOB URL FOLDER [OPTIONS]: run the function JOB on each rank, and leave its result in FOLDER. OPTIONS is JSON.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM, PrinterCallback, TrainerCallback, TrainingArguments, set_seed

from ttsstream import Packing, TTSDataset
from ttsstream.hf import Trainer

VOCABULARY = 512
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def as_inputs(batch):
    """Drops `valid`, as a user's function would."""
    mask = torch.arange(batch["text"].shape[1]) < batch["input_lengths"][:, None]
    return {"input_ids": batch["text"], "labels": batch["text"].masked_fill(~mask, -100), "attention_mask": mask.long()}


def as_sequence(utterance):
    return {"input_ids": utterance["text"], "labels": utterance["text"]}


def dataset(url, batch_size, *, split="val", packed=False, **options):
    """By default the few utterances of the validation split, shuffled."""
    options = {"shuffle": True} | options
    if packed:
        options["packing"] = Packing(as_sequence, length=96)
        options["overrides"] = {"batch.length_of": {"text": 1}}
    else:
        options = {"layout": as_inputs, "overrides": {"batch.fields": ["text", "input_lengths"]}} | options
    return TTSDataset(url, split=split, batch_size=batch_size, **options)


def llama(dropout=0.0):
    set_seed(0)
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, attention_dropout=dropout, **SIZES))


def arguments(folder, **options):
    quiet = {"use_cpu": True, "disable_tqdm": True, "report_to": [], "save_strategy": "no", "learning_rate": 0.01}
    return TrainingArguments(str(folder), **quiet | options)


def weights(model):
    return torch.cat([each.detach().flatten() for each in model.parameters()])


class Recorder(Trainer):
    """Notes [global step, epoch, idx] for each utterance that it takes from the loader."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.remove_callback(PrinterCallback)
        self.seen = []

    def get_batch_samples(self, epoch_iterator, num_batches, device):
        epoch = self._loader.epoch
        batches = [next(epoch_iterator) for _ in range(num_batches)]
        for batch in batches:
            numbers = batch["idx"] if "sequence_ids" in batch else batch["idx"][batch["valid"]]
            self.seen += [[self.state.global_step, epoch, idx] for idx in numbers.tolist()]
        return super().get_batch_samples(iter(batches), num_batches, device)


class Killer(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            os.kill(os.getpid(), signal.SIGKILL)


def train(url, folder, *, batch_size=2, split="val", packed=False, resume=None, callbacks=(), **options):
    """Train with dropout, accumulation and a falling learning rate, and save after each step."""
    options = {"num_train_epochs": 3, "gradient_accumulation_steps": 2, "save_strategy": "steps"} | options
    args = arguments(folder, save_steps=1, **options)
    data = dataset(url, batch_size, split=split, packed=packed)
    trainer = Recorder(llama(dropout=0.3), args, train_dataset=data, callbacks=list(callbacks))
    trainer.train(resume_from_checkpoint=resume)
    return {"weights": weights(trainer.model).tolist(), "seen": trainer.seen, "steps": trainer.state.global_step}


def train_until_killed(url, folder, *, step, **options):
    return train(url, folder, callbacks=[Killer(step)], **options)


def resume_from_each(url, folder, *, checkpoints, **options):
    return [train(url, folder / "again", resume=checkpoint, **options) for checkpoint in checkpoints]


def measure(url, folder, *, batch_size, packed=False):
    """Evaluate, which must not keep the ranks from training together, and take an epoch of plain gradient descent."""
    args = arguments(folder, num_train_epochs=1, optim="sgd", learning_rate=1.0, max_grad_norm=0, logging_steps=1)
    trainer = Recorder(
        llama(),
        args,
        train_dataset=dataset(url, batch_size, packed=packed),
        eval_dataset=dataset(url, 5, packed=packed, shuffle=False),
        compute_metrics=lambda each: {"rows": len(each.label_ids), "labels": (each.label_ids[:, 1:] != -100).sum()},
    )
    metrics = trainer.evaluate()
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return {"metrics": metrics, "losses": losses, "weights": weights(trainer.model).tolist(), "seen": trainer.seen}


if __name__ == "__main__":
    job, url, folder, options = sys.argv[1:]
    result = globals()[job](url, Path(folder), **json.loads(options))
    Path(folder, f"result-{os.environ['RANK']}.json").write_text(json.dumps(result))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
