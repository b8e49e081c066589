"""examples/codec_lm.py. As a module it is the example's job, which notes each step's keys and may kill itself."""

import json
import os
import shutil
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import soundfile
import torch

from tests.helpers import ROOT, convert, shared, torchrun
from tests.manual import blocks, follow

transformers = pytest.importorskip("transformers")

from examples import codec_lm  # noqa: E402
from ttsstream.loading.packing import BOUNDARIES  # noqa: E402

EPOCHS = 3
VOCABULARY = 384  # of ByT5's tokenizer, which needs no file


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """The folder of a tiny language model that has learned nothing."""
    folder = tmp_path_factory.mktemp("llama")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCABULARY, **sizes)).save_pretrained(folder)
    transformers.ByT5Tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def mimi(tmp_path_factory):
    """The folder of a tiny codec that has learned nothing."""
    folder = tmp_path_factory.mktemp("mimi")
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "num_filters": 2,
        "num_hidden_layers": 1,
        "intermediate_size": 16,
        "upsample_groups": 16,
    }
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
    books = {"num_quantizers": 4, "codebook_dim": 8, "vector_quantization_hidden_dimension": 8}
    codec = transformers.MimiModel(transformers.MimiConfig(**sizes, **heads, **books))
    for name, buffer in codec.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_(std=1e-3)
    codec.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def with_tokens(corpus, mimi, llama, tmp_path_factory):
    url = str(tmp_path_factory.mktemp("tokens"))
    convert(corpus.sources[1], out=url, flags="--val 0.1")
    codec_lm.add_tokens(url, mimi, llama)
    return url


def assert_packed_equals_unpacked(url, llama, attention, device="cpu"):
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    model.resize_token_embeddings(VOCABULARY + codec_lm.NEW_TOKENS, mean_resizing=False)
    model.to(device)
    batch = next(iter(codec_lm.open_packs(url, "train", VOCABULARY)))
    model.set_attn_implementation(attention)
    inputs = {name: batch[name] for name in ("input_ids", "labels", *BOUNDARIES)}
    packed = model(**{name: value.to(device) if torch.is_tensor(value) else value for name, value in inputs.items()})

    total = 0
    assert len(batch["keys"]) > 1
    for start, end in list(pairwise(batch["cu_seq_lens_q"].tolist()))[: len(batch["keys"])]:
        ids, labels = (batch[name][:, start:end].to(device) for name in ("input_ids", "labels"))
        alone = model(input_ids=ids, labels=labels)
        torch.testing.assert_close(packed.logits[:, start:end], alone.logits, atol=1e-5, rtol=1e-4)
        total += alone.loss * (labels != -100).sum()
    torch.testing.assert_close(packed.loss, total / (batch["labels"] != -100).sum())


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_packed_logits_and_losses_equal_unpacked_ones(with_tokens, llama, attention):
    assert_packed_equals_unpacked(with_tokens, llama, attention)


@pytest.mark.gpu
def test_packed_logits_equal_unpacked_ones_on_cuda(with_tokens, llama):
    assert_packed_equals_unpacked(with_tokens, llama, "sdpa", "cuda")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_example_learns_and_speaks(with_tokens, mimi, llama, tmp_path, monkeypatch, device):
    trainer = codec_lm.make_trainer(with_tokens, llama, tmp_path, epochs=2, save_steps=100)
    trainer.train()
    trainer.save_model()
    monkeypatch.setattr(codec_lm, "MAX_SECONDS", 0.8)
    codec_lm.say("ha so", mimi, llama, tmp_path)

    first, second = (entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry)
    assert second < first
    assert trainer.model.device.type == device
    assert 0 < soundfile.info(tmp_path / "speech.wav").duration <= 0.8


@pytest.mark.slow
def test_the_manual_fine_tunes_a_pretrained_model_on_the_real_codec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    *steps, script = blocks("docs/language-models.md")

    follow([script, *steps])

    assert soundfile.info("runs/lm/speech.wav").samplerate == 24000


def train(ranks, url, llama, out, kill_at=0):
    """Run the example, and return the keys of the steps that it has begun, by step."""
    job = f"-m tests.trainers.test_codec_lm train {url} --model {llama} --folder {out} --epochs {EPOCHS} --save-steps 2"
    environment = {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "KILL_AT": str(kill_at),
    }
    command = [sys.executable, *torchrun(ranks), *job.split()]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    assert "SIGKILL" in done.stderr if kill_at else done.returncode == 0, done.stderr
    steps = {}
    for path in list(out.glob("seen-*")):
        for step, epoch, keys in map(json.loads, path.read_text().splitlines()):
            steps.setdefault(step, []).extend((epoch, key) for key in keys)
        path.unlink()
    return steps


@pytest.mark.slow
def test_with_mimi_a_killed_run_ends_as_an_unbroken_one_and_resumes_on_three_ranks(llama, tmp_path):
    url = tmp_path / "data"
    convert(shared("speech/ljspeech/metadata.csv"), out=url, flags="--val 0.1")
    codec_lm.add_tokens(str(url), "kyutai/mimi", llama)
    assert_packed_equals_unpacked(str(url), llama, "sdpa")

    train(2, url, llama, tmp_path / "unbroken")
    before = train(2, url, llama, tmp_path / "two", kill_at=11)
    shutil.copytree(tmp_path / "two", tmp_path / "three")
    train(2, url, llama, tmp_path / "two")
    after = train(3, url, llama, tmp_path / "three")

    assert (tmp_path / "two/model.safetensors").read_bytes() == (tmp_path / "unbroken/model.safetensors").read_bytes()
    assert min(after) == 10
    keys = codec_lm.open_packs(str(url), "train", VOCABULARY).catalog["key"].to_pylist()
    seen = sorted(pair for step in (before | after).values() for pair in step)
    assert seen == sorted((epoch, key) for epoch in range(EPOCHS) for key in keys)


class Recorder(codec_lm.Trainer):
    def get_batch_samples(self, epoch_iterator, num_batches, device):
        if self.state.global_step == int(os.environ["KILL_AT"]) > 0:
            os.kill(os.getpid(), signal.SIGKILL)
        epoch, batch = self._loader.epoch, next(epoch_iterator)
        with Path(self.args.output_dir, f"seen-{os.environ['RANK']}").open("a") as file:
            print(json.dumps([self.state.global_step, epoch, batch["keys"]]), file=file)
        return super().get_batch_samples(iter([batch]), num_batches, device)


if __name__ == "__main__":
    codec_lm.Trainer = Recorder
    codec_lm.main()
