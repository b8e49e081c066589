from itertools import combinations, product

import numpy as np
import pytest
import torch

from tests.train.runs import column, train
from ttsstream import Shapes, TTSDataset
from ttsstream_train.checkpoints import load_model, new_model
from ttsstream_train.lamb import Lamb, scheduled_rate
from ttsstream_train.model.aligner import BLANK, IMPOSSIBLE, forward_sum_loss, monotonic_search
from ttsstream_train.presets import PRESETS

FRAMES, TOKENS = torch.tensor([6, 5, 3, 4]), torch.tensor([3, 2, 3, 1])


@pytest.fixture
def scores():
    values = torch.randn(4, 6, 3, generator=torch.Generator().manual_seed(0))
    return values.masked_fill(torch.arange(3) >= TOKENS[:, None, None], IMPOSSIBLE)


def test_the_search_finds_the_best_of_all_monotonic_paths(scores):
    found = monotonic_search(scores, TOKENS, FRAMES)[..., 0]

    for row, path, frames, tokens in zip(scores, found, FRAMES.tolist(), TOKENS.tolist(), strict=True):
        paths = [np.searchsorted(cuts, range(frames), "right") for cuts in combinations(range(1, frames), tokens - 1)]
        best = max(paths, key=lambda path, row=row: row[range(len(path)), path].sum())
        assert path.tolist() == [*best, *[0] * (6 - frames)]


def test_the_forward_sum_adds_up_all_alignments(scores):
    losses = forward_sum_loss(scores, TOKENS, FRAMES)

    for row, loss, frames, tokens in zip(scores, losses, FRAMES.tolist(), TOKENS.tolist(), strict=True):
        chances = torch.cat([torch.full((frames, 1), BLANK), row[:frames, :tokens]], 1).softmax(1).numpy()
        total = sum(
            chances[range(frames), path].prod()
            for path in product(range(tokens + 1), repeat=frames)
            if [b for a, b in zip((0, *path), path, strict=False) if b not in (0, a)] == [*range(1, tokens + 1)]
        )
        assert float(loss) == pytest.approx(-np.log(total) / tokens, rel=1e-4)


def test_padding_does_not_change_an_utterances_losses(corpus):
    shapes = None, Shapes(frame_multiple=64, token_multiple=16)
    tight, padded = (TTSDataset(corpus.url, batch_size=1, shapes=each) for each in shapes)
    model, batches = (
        new_model(PRESETS["tiny"].size, tight.frontend, energy=True),
        (next(iter(tight)), next(iter(padded))),
    )

    assert batches[0]["keys"] == batches[1]["keys"] and batches[0]["mel"].shape != batches[1]["mel"].shape
    torch.testing.assert_close(model(batches[0]).losses, model(batches[1]).losses, rtol=1e-4, atol=1e-5)


def test_lamb_moves_in_adams_direction_by_the_rate_times_the_norm():
    torch.manual_seed(0)
    weight = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    twin = weight.detach().clone().requires_grad_()
    lamb, adam = Lamb([("weight", weight)]), torch.optim.AdamW([twin], 1, (0.9, 0.98), 1e-9, weight_decay=1e-6)

    for step in 1, 2, 3:
        before, twin.data = weight.detach().clone(), weight.detach().clone()
        weight.grad = twin.grad = torch.randn_like(weight)
        lamb.step(0.01, step)
        adam.step()
        direction = (twin - before) / (twin - before).norm()
        torch.testing.assert_close(weight, before + 0.01 * before.norm() * direction)


@pytest.mark.parametrize("frozen", [(0,), (1,), (2,), (0, 1, 2)])
def test_lamb_leaves_a_parameter_without_a_gradient_alone_and_moves_the_others_as_before(frozen):
    torch.manual_seed(0)
    weights = [torch.randn(2 + n, 3) for n in range(3)]
    before, alone = [weight.clone() for weight in weights], [weight.clone() for weight in weights]
    for n in set(range(3)) - set(frozen):
        weights[n].grad = alone[n].grad = torch.randn_like(weights[n])
        Lamb([("alone", alone[n])]).step(0.01, 1)

    Lamb((str(n), weight) for n, weight in enumerate(weights)).step(0.01, 1)

    torch.testing.assert_close(weights, alone)
    assert [n for n in range(3) if torch.equal(weights[n], before[n])] == list(frozen)


def test_the_rate_warms_up_and_then_decays():
    rates = [scheduled_rate(0.1, step, 100) for step in (1, 50, 100, 400)]

    assert rates == pytest.approx([0.0001, 0.005, 0.01, 0.005])


def test_the_full_model_has_fastpitchs_size_and_every_weight_learns(corpus):
    data = TTSDataset(corpus.url, batch_size=2)
    model = new_model(PRESETS["full"].size, data.frontend, energy=True)

    sum(loss.sum() for loss in model(next(iter(data))).losses.values()).backward()

    assert 44e6 < sum(weight.numel() for weight in model.parameters()) < 50e6
    assert [name for name, weight in model.named_parameters() if not 0 < weight.grad.norm() < np.inf] == []


def test_the_tiny_model_learns_real_speech(ljspeech, tmp_path):
    """A short form of benchmarks/speech.py, on the shortest clips."""
    train(ljspeech.url, tmp_path, "--steps 120 --batch-size 2 --epochs-per-checkpoint 999 --set select.max_seconds=5")

    clips = TTSDataset(ljspeech.url, batch_size=1, overrides={"select.max_seconds": 5})
    mel = torch.cat([batch["mel"][0] for batch in clips], dim=1)
    assert column(tmp_path, "mel_loss")[0] < mel.var(dim=1).mean() * 1.5  # it starts at the mean spectrum
    last_loss = np.mean(column(tmp_path, "mel_loss")[-10:])
    assert last_loss < mel.var(dim=1).mean() * 0.75  # what the mean spectrum would score
    model, frontend = load_model(str(tmp_path))
    batch = next(iter(TTSDataset(ljspeech.url, batch_size=8, overrides={"select.max_seconds": 5}, frontend=frontend)))
    assert model(batch).focus.mean() > 0.4  # chance is one over the tokens, about 0.02
