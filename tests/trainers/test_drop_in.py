"""The lines that each trainer's page gives, inside a stand-in that uses the loader as that trainer does."""

import sys
from types import SimpleNamespace

import lightning
import pytest
import torch

from tests.helpers import ROOT, convert
from tests.test_docs import blocks

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")


@pytest.fixture
def page(corpus, tmp_path, monkeypatch):
    def convert_and_read(name, url):
        monkeypatch.chdir(tmp_path)
        convert(corpus.sources[1], out=tmp_path / url, flags=f"--config {name} --val 0.2")
        return blocks(ROOT / f"docs/{name}.md", "python")

    return convert_and_read


def test_fastpitchs_loop_and_validation(page):
    set_up, average = page("fastpitch", "data/lj")
    model = SimpleNamespace(pitch_mean=torch.zeros(1), pitch_std=torch.zeros(1))
    script = {"args": SimpleNamespace(batch_size=4, grad_accumulation=2, seed=1234), "model": model}
    exec(set_up, script)
    loader, orders = script["train_loader"], []

    for epoch in (1, 2):
        loader.sampler.set_epoch(epoch)
        steps, paths = len(loader) // 2, []
        for micro_step, batch in enumerate(loader):
            if micro_step // 2 == steps:
                break
            text, input_lengths, mel, output_lengths, len_x, pitch, energy, speaker, prior, audiopaths = batch
            assert prior.shape == (4, output_lengths.max(), input_lengths[0]) == (4, mel.shape[2], text.shape[1])
            assert pitch[:, 0].shape == energy.shape and len_x.sum() == input_lengths.sum() and speaker.max() < 3
            paths += audiopaths
        orders.append(paths)
        assert len(set(paths)) == 8 * steps == script["trainset"].num_utterances // 8 * 8
    script["val_meta"] = {"loss": sum(3.0 * len(batch[0]) for batch in script["val_loader"])}
    exec(average, script)

    assert orders[0] != orders[1] and script["val_meta"] == {"loss": 3.0}
    assert (model.pitch_mean.item(), model.pitch_std.item()) == pytest.approx((214.72203, 65.72038))


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen, self.validated = torch.nn.Linear(1, 1), [], []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch["keys"]))
        return self.loss(batch)

    def validation_step(self, batch):
        self.validated += batch["keys"]
        assert self.loss(batch).isfinite()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)

    def check_epochs(self):
        first, second = ([key for epoch, keys in self.seen if epoch == n for key in keys] for n in (0, 1))
        assert len(set(first)) == len(first) == len(second) > 30 and first != second
        assert self.validated and not {*self.validated} & {*first, *second}


def test_radmmms_data_module(page):
    exec(page("radmmm", "data/multi")[0], script := {})

    class Processor:
        def encode_text(self, text, language, is_phonemized):
            return [1, *text.encode(), len(language)]

    class Model(Recorder):
        def loss(self, batch):
            data = self.trainer.datamodule
            mask = torch.arange(batch["output_lengths"].max()) < batch["output_lengths"][:, None]
            assert batch["speaker_ids"].max() < len(data.speaker_ids) and data.accent_ids == {"de_DE": 0}
            assert batch["text"][0, 0] == 1 and batch["text"][0, -1] == 5
            return self.layer((batch["f0"] * mask)[..., None]).mean() / (len(mask) - 1)

    methods = {name: script[name] for name in ("setup", "train_dataloader", "val_dataloader")}
    module = type(
        "Data", (lightning.LightningDataModule,), methods | {"tp": Processor(), "batch_size": 5, "num_workers": 1}
    )

    lightning.Trainer(max_epochs=2, **QUIET).fit(model := Model(), datamodule=module())

    model.check_epochs()
    assert {len(keys) for _, keys in model.seen} == {5}


def test_nemos_model_subclass(page, monkeypatch):
    class Vocabulary:
        pad = 200

        def __call__(self, text):
            return list(text.encode())

    class FastPitchModel(Recorder):
        def __init__(self, cfg):
            super().__init__()
            self.vocab = Vocabulary()
            self.loaders = self._setup_train_dataloader(cfg), self._setup_test_dataloader(cfg)

        def loss(self, batch):
            spectrum = torch.stft(batch.get("audio"), 1024, 256, window=torch.hann_window(1024), return_complex=True)
            assert batch.get("align_prior_matrix").shape[1:] == (spectrum.shape[2], batch.get("text").shape[1])
            assert torch.equal((batch["text"] != self.vocab.pad).sum(dim=1), batch["text_lens"].long())
            return self.layer((batch["pitch"] + batch["energy"])[..., None]).mean()

    monkeypatch.setitem(sys.modules, "nemo.collections.tts.models", SimpleNamespace(FastPitchModel=FastPitchModel))
    exec(page("nemo", "data/lj")[0], script := {})
    model = script["StreamingFastPitch"](
        SimpleNamespace(dataloader_params=SimpleNamespace(batch_size=8, num_workers=0))
    )

    lightning.Trainer(max_steps=2 * len(model.loaders[0]), **QUIET).fit(model, *model.loaders)

    model.check_epochs()
