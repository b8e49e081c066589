"""F5-TTS's example, on the data that its page makes, under a stand-in that uses it as F5's Trainer does."""

from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.trainers.test_drop_in import example, made_by_page
from ttsstream import DataError, SettingsError, Shapes, StateError, TTSDataset

WARMUP, EPOCHS = 3, 2
pytestmark = pytest.mark.filterwarnings("ignore:.*upsampled")


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        sizes = {"n_fft": 1024, "hop_length": 256, "win_length": 1024, "n_mel_channels": 100}
        self.mel_spec = SimpleNamespace(target_sample_rate=24000, extractor="vocos", **sizes)

    def forward(self, mel):
        return super().forward(mel[..., None]).square().mean(), None, None


class Trainer:
    """Records each update's learning rate and batches. Only the scheduler's state and the update are saved."""

    def __init__(self, folder, *, size=10, kind="sample", accumulation=1, rank=0, ranks=1, epochs=EPOCHS, stop=None):
        self.checkpoint_path, self.epochs, self.num_warmup_updates, self.stop = folder, epochs, WARMUP, stop
        self.batch_size_per_gpu, self.batch_size_type, self.max_samples = size, kind, 4
        self.grad_accumulation_steps, self.model = accumulation, Model()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1.0)
        self.accelerator = SimpleNamespace(process_index=rank, num_processes=ranks, device="cpu")
        vars(self.accelerator).update(prepare=None, skip_first_batches=None, unwrap_model=lambda model: model)
        self.rates, self.steps = [], []

    def load_checkpoint(self):
        for path in Path(self.checkpoint_path).glob("*.pt"):
            checkpoint = torch.load(path, weights_only=True)
            self.scheduler.load_state_dict(checkpoint["scheduler_state_dict"])
            return checkpoint["update"]
        return 0

    def train(self, dataset, num_workers, resumable_with_seed):
        loader, self.scheduler = self.accelerator.prepare(dataset, None)
        update, batches = self.load_checkpoint(), []
        for _ in range(update * self.grad_accumulation_steps // len(loader), self.epochs):
            for batch in islice(self.accelerator.skip_first_batches(loader, num_batches=0), self.stop):
                batches.append(batch | {"loss": self.model(batch["mel"])[0].item()})
                self.accelerator.sync_gradients = len(batches) == self.grad_accumulation_steps
                if self.accelerator.sync_gradients:
                    self.rates += self.scheduler.get_last_lr()
                    self.steps.append(batches)
                    update, batches = update + 1, []
                self.scheduler.step()
        if self.stop:
            checkpoint = {"scheduler_state_dict": self.scheduler.state_dict(), "update": update}
            torch.save(checkpoint, self.checkpoint_path / "model_last.pt")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    return made_by_page("f5", tmp_path_factory)


@pytest.fixture
def names():
    """The example's. Its stand-in for pinyin makes a token of each word."""
    stand_ins = {
        "f5_tts.model": {"Trainer": Trainer},
        "f5_tts.model.modules": {"get_bigvgan_mel_spectrogram": "bigvgan"},
        "f5_tts.model.utils": {"convert_char_to_pinyin": lambda texts: [text.split() for text in texts]},
    }
    return example("f5", **stand_ins)


@pytest.fixture
def train(names, url, tmp_path):
    """Gives a trainer that has run."""

    def run(tokenizer="pinyin", options=None, **settings):
        trainer = names["StreamingTrainer"](tmp_path, **settings)
        trainer.train(url, tokenizer=tokenizer, num_workers=0, **options or {})
        return trainer

    return run


def keys_of_steps(*ranks):
    """Return each update's keys over all ranks, without the batches whose loss does not count."""
    steps = zip(*(rank.steps for rank in ranks), strict=True)
    return [
        sorted(key for batches in step for batch in batches if batch["loss"] for key in batch["keys"]) for step in steps
    ]


def schedule(updates):
    return [min(update / WARMUP, (updates - update) / (updates - WARMUP)) for update in range(updates)]


def test_ranks_and_accumulation_change_neither_the_updates_nor_the_learning_rate(train):
    alone = train(size=12)
    ranks = [train(size=3, accumulation=2, rank=rank, ranks=2) for rank in range(2)]

    assert keys_of_steps(*ranks) == keys_of_steps(alone)
    assert ranks[0].rates == ranks[1].rates == alone.rates == schedule(8)


@pytest.mark.parametrize("stop", [2, 5, 9, 10])
def test_a_run_resumes_on_other_ranks_with_the_batches_and_rates_of_an_unbroken_one(train, stop):
    unbroken, before = train(), train(stop=stop)
    after = [train(size=5, rank=rank, ranks=2) for rank in range(2)]

    assert keys_of_steps(before) + keys_of_steps(*after) == keys_of_steps(unbroken)
    assert before.rates + after[0].rates == unbroken.rates


def test_the_decay_ends_with_the_run_after_a_change_of_the_global_batch(train, url):
    before, after = train(stop=4), train(size=3, accumulation=2)
    keys = [key for step in keys_of_steps(before) + keys_of_steps(after) for key in step]

    assert sorted(keys) == sorted(TTSDataset(url, batch_size=1).catalog["key"].to_pylist() * EPOCHS)
    assert after.rates == schedule(4 + len(after.rates))[4:]


@pytest.mark.parametrize("options", [{}, {"shapes": Shapes(max_shapes=1)}])
def test_fillers_add_nothing_to_the_loss(train, options):
    trainer = train(size=5, accumulation=9, epochs=1, options=options)  # the short step has three clips
    batches = [batch for step in trainer.steps for batch in step]

    assert sum(batch["loss"] == 0 for batch in batches) == 6
    assert sum(map(len, keys_of_steps(trainer))) == 48
    assert all(batch["mel"].shape[2] == batch["mel_lengths"].max() for batch in batches)


@pytest.mark.parametrize(("tokenizer", "kind"), [("pinyin", list), ("custom", list), ("char", str), ("byte", str)])
def test_the_text_has_the_form_that_the_tokenizer_needs(train, tokenizer, kind):
    [[batch]] = train(tokenizer, stop=1).steps

    assert {type(text) for text in batch["text"]} == {kind}
    assert batch["text_lengths"].tolist() == [len(text) for text in batch["text"]]


def test_a_budget_of_frames_and_max_samples_both_apply(train):
    shapes = [batch["mel"].shape for [batch] in train(kind="frame", size=400, epochs=1).steps]

    assert max(rows * frames for rows, _, frames in shapes) <= 400
    assert max(rows for rows, _, _ in shapes) == 4


def test_a_pretrained_checkpoint_starts_a_new_run_with_or_without_a_loader_state(train, tmp_path):
    fresh = train()
    train(stop=4)
    (tmp_path / "model_last.pt").rename(tmp_path / "pretrained_model.pt")
    from_ours = train()
    torch.save({"scheduler_state_dict": {"last_epoch": 99}, "update": 99}, tmp_path / "pretrained_model.pt")
    from_theirs = train()

    assert keys_of_steps(from_ours) == keys_of_steps(from_theirs) == keys_of_steps(fresh)
    assert from_ours.rates == from_theirs.rates == fresh.rates


def test_a_run_of_f5s_own_loader_is_not_resumed(train, tmp_path):
    torch.save({"scheduler_state_dict": {"last_epoch": 4}, "update": 4}, tmp_path / "model_last.pt")

    with pytest.raises(StateError, match=r"saved without ttsstream.*pretrained_model\.pt"):
        train()


def test_an_unknown_tokenizer_is_refused(train):
    with pytest.raises(SettingsError, match="one of pinyin, custom, char, byte"):
        train("Pinyin")


def test_a_text_in_pinyin_is_refused_and_not_split_into_letters(names):
    def prepare(text):
        batch = {"valid": torch.tensor([True]), "mel": torch.zeros(1, 2, 3), "mel_lengths": torch.tensor([3])}
        return names["prepare_batch"](batch | {"text": [text], "keys": ["clip"]}, pinyin=True)["text"]

    assert prepare("你好 mp3 A4 tier2") == [["你好", "mp3", "A4", "tier2"]]
    with pytest.raises(DataError, match="clip is written in pinyin"):
        prepare("ni2 hao3, shi4 jie4 de")
