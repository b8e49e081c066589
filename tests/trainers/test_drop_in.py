"""Each trainer's example, on the data that its page makes, in a stand-in that uses it as that trainer does."""

import json
import runpy
import sys
from argparse import Namespace
from contextlib import nullcontext
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import lightning
import pytest
import torch
from torch.utils.data import DataLoader

from examples.streaming_fastpitch import loaders
from tests.helpers import ROOT, convert
from tests.manual import Block, blocks, follow
from ttsstream import SettingsError, TTSDataset

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")


def made_by_page(name, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp(name))
        follow(block for block in blocks(f"docs/{name}.md") if block.language == "sh")
    return folder / "data" / name


def example(name, **stand_ins):
    """Run an example's file with these modules in place of the trainer's."""
    with pytest.MonkeyPatch.context() as patch:
        for module, members in stand_ins.items():
            patch.setitem(sys.modules, module, SimpleNamespace(**members))
        return runpy.run_path(str(ROOT / f"examples/streaming_{name}.py"))


@pytest.mark.parametrize("name", ["fastpitch", "radmmm", "nemo", "f5"])
def test_a_page_shows_its_examples_own_code(name):
    _, code = (ROOT / f"examples/streaming_{name}.py").read_text("utf-8").split("\n\n", 1)  # after the docstring

    assert Block("", "python", code) in blocks(f"docs/{name}.md")


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """Gives train.py's arguments."""
    usual = {"dataset_path": made_by_page("fastpitch", tmp_path_factory), "seed": 1234, "num_workers": 0}
    usual |= {"batch_size": 4, "grad_accumulation": 2, "pitch_mean": 214.72203, "pitch_std": 65.72038}
    usual |= {"sampling_rate": 22050, "filter_length": 1024, "hop_length": 256, "win_length": 1024}
    usual |= {"n_mel_channels": 80, "mel_fmin": 0.0, "mel_fmax": 8000.0, "p_arpabet": 0.0}
    usual |= {"text_cleaners": ["english_cleaners_v2"], "symbol_set": "english_basic"}
    usual |= {"prepend_space_to_text": False, "append_space_to_text": False}
    return lambda **changed: Namespace(**usual | changed)


def fastpitch_epochs(args, epochs, *, distributed=False):
    """The paths of each epoch. The loop leaves at its last whole step, and only sets the epoch when distributed."""
    loader, _ = loaders(args, epochs[0])
    orders = []
    for epoch in epochs:
        if distributed:
            loader.sampler.set_epoch(epoch)
        orders.append(paths := [])
        for taken, (batch, _) in enumerate(zip(loader, cycle([1, 2])), 1):
            text, input_lengths, mel, output_lengths, len_x, pitch, energy, _, prior, audiopaths = batch
            assert prior.shape == (4, output_lengths.max(), input_lengths[0]) == (4, mel.shape[2], text.shape[1])
            assert pitch[:, 0].shape == energy.shape and len_x.sum() == input_lengths.sum()
            paths += audiopaths
            if taken == len(loader) // 2 * 2:
                break
    return orders


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_fastpitch_resumes_with_its_next_epoch_whether_or_not_it_sets_it(flags):
    first, second = fastpitch_epochs(flags(), [1, 2])

    assert first != second and len(set(first)) == len(first) == 40
    assert fastpitch_epochs(flags(), [2]) == fastpitch_epochs(flags(), [2], distributed=True) == [second]


def test_fastpitchs_ranks_validate_each_utterance_once(flags, monkeypatch):
    keys = []
    for rank in "01":
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", rank)
        _, loader = loaders(flags(), 1)
        keys += [key for batch in loader for key in batch.keys]

    assert len(set(keys)) == len(keys) == loader.dataset.num_utterances


@pytest.mark.filterwarnings("ignore:.*is not valid for this recipe")
def test_fastpitchs_text_pitch_and_mel_flags_reach_the_batch(flags, tmp_path):
    plain = next(iter(loader := loaders(flags(), 1)[1]))
    decode, word = loader.dataset.frontend.decode, loader.dataset.utterance(plain.keys[0]).text.split()[0]
    (tmp_path / "words").write_text(f"{word.upper()}  K AE1 T\n")
    (tmp_path / "heteronyms").write_text("read\n")
    phonemes = {"p_arpabet": 1.0, "cmudict_path": tmp_path / "words", "heteronyms_path": tmp_path / "heteronyms"}
    spaces = {"prepend_space_to_text": True, "append_space_to_text": True}

    changed = next(iter(loaders(flags(pitch_mean=100.0, pitch_std=10.0, n_mel_channels=40, **spaces), 1)[1]))
    spelled = next(iter(loaders(flags(**phonemes), 1)[1]))

    voiced = plain.pitch != 0
    torch.testing.assert_close(changed.pitch[voiced] * 10 + 100, plain.pitch[voiced] * 65.72038 + 214.72203)
    assert decode(changed.text[0]) == f" {decode(plain.text[0])} " and changed.mel.shape[1] == 40
    assert loader.dataset.frontend.symbols.index("@AE1") in spelled.text and "{" not in decode(plain.text[0])


def test_a_text_path_that_inference_would_not_repeat_is_refused(flags):
    with pytest.raises(SettingsError, match="--text-cleaners english_cleaners_v2"):
        loaders(flags(text_cleaners=["english_cleaners"]), 1)


def test_ascends_batches_have_900_frames_and_200_tokens(flags):
    batches = [batch for loader in loaders(flags(), 1, ascend=True) for batch in loader]

    assert {(*batch.attn_prior.shape[1:], batch.mel.shape[2], batch.text.shape[1]) for batch in batches} == {
        (900, 200, 900, 200)
    }


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen, self.validated = torch.nn.Linear(1, 1), [], []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch["keys"]))
        return self.loss(batch)

    def validation_step(self, batch):
        self.validated += [] if self.trainer.sanity_checking else batch["keys"]
        self.loss(batch)

    def predict_step(self, batch):
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)

    def check_epochs(self, url):
        first, second = ([key for epoch, keys in self.seen if epoch == n for key in keys] for n in (0, 1))
        assert len(set(first)) == len(first) == len(second) > 30 and first != second
        assert sorted(self.validated) == sorted(keys_of(url, "val") * 2)


def keys_of(url, split):
    return TTSDataset(url, split=split, batch_size=1).catalog["key"].to_pylist()


class BaseAudioDataModule(lightning.LightningDataModule):
    def __init__(self, predict_mode="tts", inference_transcript=None):
        super().__init__()
        self.predict_mode, self.inference_transcript = predict_mode, inference_transcript
        self.batch_size, self.num_workers = 7, 0
        self.tp = SimpleNamespace(encode_text=lambda text, language, is_phonemized: [1, *text.encode(), len(language)])

    def predict_dataloader(self):
        return DataLoader(self.predictset, batch_size=self.batch_size)


class RadMMM(Recorder):
    def loss(self, batch):
        data = self.trainer.datamodule
        mask = torch.arange(batch["output_lengths"].max()) < batch["output_lengths"][:, None]
        assert batch["speaker_ids"].max() < len(data.speaker_ids) and data.accent_ids == {"de_DE": 0, "en_US": 1}
        assert batch["text"][0, 0] == 1 and batch["text"][0, -1] == 5
        return self.layer((batch["f0"] * mask)[..., None]).mean()


@pytest.fixture(scope="module")
def radmmm(tmp_path_factory):
    names = example("radmmm", data_modules={"BaseAudioDataModule": BaseAudioDataModule})
    return names["StreamingDataModule"], made_by_page("radmmm", tmp_path_factory)


def test_radmmm_trains_on_whole_batches_and_validates_on_every_clip(radmmm):
    module, url = radmmm

    lightning.Trainer(max_epochs=2, **QUIET).fit(model := RadMMM(), datamodule=module(url))

    model.check_epochs(url)
    assert {len(keys) for _, keys in model.seen} == {7} and len(keys_of(url, "val")) % 7


def test_radmmm_predicts_from_prompts(radmmm):
    module, url = radmmm
    data = module(url, inference_transcript=url.parent / "corpus/prompts.json")

    [batch] = lightning.Trainer(**QUIET).predict(RadMMM(), datamodule=data)

    assert (batch["script"], batch["spk_id"].tolist()) == (["ha so"], [data.speaker_ids["alto"]])


def test_radmmm_reconstructs_the_val_split_or_other_clips_with_the_trained_ids(radmmm, tmp_path):
    module, url = radmmm
    (tmp_path / "one.txt").write_text(f"{url.parent}/corpus/wavs/en_US0000.wav|ha|soprano|neutral|1\n")
    convert(
        tmp_path / "one.txt", out=tmp_path / "one", flags="--config radmmm --columns audio,text,speaker,emotion,seconds"
    )
    trainer, other = lightning.Trainer(**QUIET), module(url, tmp_path / "one", predict_mode="reconstruction")

    held_out = trainer.predict(RadMMM(), datamodule=module(url, predict_mode="reconstruction"))
    [batch] = trainer.predict(RadMMM(), datamodule=other)

    assert sorted(key for each in held_out for key in each["keys"]) == sorted(keys_of(url, "val"))
    assert batch["speaker_ids"].tolist() == [other.speaker_ids["soprano"]] != [0]


class Config(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class Vocabulary:
    pad = 200

    def __call__(self, text):
        return list(text.encode())


class FastPitchModel(Recorder):
    """It builds its loaders at once, and those for logging by the method that validation had."""

    def __init__(self, cfg, trainer):
        super().__init__()
        self.cfg, self.trainer, self.vocab = cfg, trainer, Vocabulary()
        self.setup_training_data(cfg.train_ds)
        self.setup_validation_data(cfg.validation_ds)
        self.logged = self._setup_test_dataloader(cfg.log_config)

    def train_dataloader(self):
        return self._train_dl

    def val_dataloader(self):
        return self._validation_dl

    def loss(self, batch):
        spectrum = torch.stft(batch.get("audio"), 1024, 256, window=torch.hann_window(1024), return_complex=True)
        assert batch.get("align_prior_matrix").shape[1:] == (spectrum.shape[2], batch.get("text").shape[1])
        assert torch.equal((batch["text"] != self.vocab.pad).sum(dim=1), batch["text_lens"].long())
        return self.layer((batch["pitch"] + batch["energy"])[..., None]).mean()


@pytest.fixture(scope="module")
def nemo(tmp_path_factory):
    """Gives the model for a trainer. It logs the manifest's first two clips."""
    url = made_by_page("nemo", tmp_path_factory)
    (manifest := url.parent / "log.json").write_text(
        "\n".join((url.parent / "corpus/train.json").read_text().splitlines()[:2])
    )
    stand_ins = {
        "nemo.collections.tts.models": {"FastPitchModel": FastPitchModel},
        "nemo.collections.asr.parts.utils.manifest_utils": {
            "read_manifest": lambda path: [json.loads(line) for line in Path(path).read_text().splitlines()]
        },
        "omegaconf": {"DictConfig": Config, "open_dict": nullcontext},
    }
    model = example("nemo", **stand_ins)["StreamingFastPitch"]

    def section(**dataset):
        return Config(dataset=Config(dataset), dataloader_params=Config(batch_size=8, num_workers=0))

    def build(trainer, **train):
        log_config = section(dataset_meta={"few": Config(manifest_path=manifest)})
        sections = {"train_ds": section(**train), "validation_ds": section(), "log_config": log_config}
        return model(Config(url=url, optim=Config(sched=Config()), **sections), trainer)

    return build


def test_nemo_trains_by_epochs_with_a_schedule_of_that_many_steps(nemo):
    trainer = lightning.Trainer(max_epochs=2, accumulate_grad_batches=2, **QUIET)

    trainer.fit(model := nemo(trainer))

    model.check_epochs(model.cfg.url)
    assert model.cfg.optim.sched.max_steps == trainer.global_step


def test_nemo_logs_the_clips_of_its_log_manifest_on_every_rank(nemo, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")

    logged = [str(path) for batch in nemo(lightning.Trainer(**QUIET)).logged for path in batch["audio_filepaths"]]

    assert sorted(logged) == ["wavs/en_US0000.wav", "wavs/en_US0001.wav"]


def test_nemos_bounds_on_the_duration_apply(nemo):
    model = nemo(lightning.Trainer(**QUIET), min_duration=0.6, max_duration=1.0)
    seconds = model.train_dataloader().dataset.catalog["seconds"].to_pylist()

    assert 0.6 <= min(seconds) < max(seconds) <= 1.0
