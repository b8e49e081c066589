import pytest
import torch

from tests.helpers import Cluster, flat, valid_keys
from ttsstream import DataError, SettingsError, Shapes, TTSDataset

SIZES = [{"batch_size": 7}, {"max_frames": 500}, {"batch_size": 9, "max_frames": 600}]


def longest(corpus, measure):
    return max(corpus.keys_where(), key=lambda key: measure(corpus.details[key]))


def test_padding_to_multiples_adds_only_zeros(corpus):
    plain = TTSDataset(corpus.url, batch_size=8)
    padded = TTSDataset(corpus.url, batch_size=8, shapes=Shapes(frame_multiple=32, token_multiple=8))

    for batch, expected in zip(padded, plain, strict=True):
        _, frames, tokens = expected["attn_prior"].shape
        more_frames, more_tokens = -frames % 32, -tokens % 8
        assert torch.equal(batch["mel"], torch.nn.functional.pad(expected["mel"], (0, more_frames)))
        assert torch.equal(batch["text"], torch.nn.functional.pad(expected["text"], (0, more_tokens)))
        assert batch["attn_prior"].shape[1:] == (frames + more_frames, tokens + more_tokens)
        assert torch.equal(batch["output_lengths"], expected["output_lengths"])


@pytest.mark.slow_after(4)
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("most", [1, 3, 64])
def test_fixed_shapes_are_few_known_beforehand_and_alike_on_all_ranks(corpus, size, most):
    cluster = Cluster(
        corpus.url, world_size=3, shapes=Shapes(max_shapes=most, frame_multiple=4, token_multiple=2), **size
    )
    shapes = cluster.loaders[0].dataset.batch_shapes

    assert 0 < len(shapes) <= most
    assert all(shape.frames % 4 == shape.tokens % 2 == 0 for shape in shapes)
    for _ in range(2):
        steps = cluster.batches()
        assert sorted(key for step in steps for key in valid_keys(step)) == corpus.keys_where()
        for step in steps:
            [shape] = {batch["attn_prior"].shape for batch in step}
            assert shape in shapes


def test_fixed_shapes_hold_after_a_resume_with_another_batch_size(corpus):
    first = Cluster(corpus.url, batch_size=2)
    seen = first.steps(9)
    second = Cluster(corpus.url, max_frames=700, shapes=Shapes(max_shapes=2), state=first.state())
    rest = [batch for (batch,) in second.batches()]

    assert {batch["attn_prior"].shape for batch in rest} <= set(second.loaders[0].dataset.batch_shapes)
    assert sorted(flat(seen) + valid_keys(rest)) == corpus.keys_where()


def test_an_injected_tokenizer_needs_a_stated_maximum_and_an_overflow_is_named(corpus):
    def data(**shapes):
        return TTSDataset(corpus.url, batch_size=8, tokenizer=str.encode, shapes=Shapes(max_shapes=2, **shapes))

    with pytest.raises(SettingsError, match="max_tokens=N"):
        data()
    assert {batch["text"].shape for batch in data(max_tokens=40)} == {(8, 40)}
    with pytest.raises(DataError, match=r"wavs_\w+ \(wavs/\w+\.wav\) has \d+ tokens, but Shapes.max_tokens is 9"):
        list(data(max_tokens=9))


def test_what_cannot_fit_is_named_at_the_start(corpus):
    with pytest.raises(SettingsError, match=longest(corpus, lambda d: d["samples"])) as error:
        TTSDataset(corpus.url, max_frames=80)
    with pytest.raises(SettingsError, match=r"max_tokens is 9, but wavs_\w+ .* has \d+ tokens"):
        TTSDataset(corpus.url, batch_size=8, shapes=Shapes(max_shapes=2, max_tokens=9))
    with pytest.raises(SettingsError, match=r"no steps.*global batch of 256"):
        TTSDataset(corpus.url, batch_size=32, world_size=8, drop_last=True)

    assert '"select.max_seconds": 0.92' in str(error.value)
    assert len(TTSDataset(corpus.url, max_frames=80, overrides={"select.max_seconds": 0.92})) > 0


@pytest.mark.parametrize("size", [*SIZES, {"batch_size": 500}, {"batch_size": 1}])
@pytest.mark.parametrize("shapes", [None, Shapes(frame_multiple=16), Shapes(max_shapes=3)])
def test_no_batch_is_larger_than_the_largest(corpus, size, shapes):
    cluster = Cluster(corpus.url, world_size=2, shapes=shapes, **size)
    largest = cluster.loaders[0].dataset.largest_batch()
    most = max(batch["mel"].numel() for step in cluster.batches() for batch in step)

    assert most <= largest["mel"].numel() <= 1.1 * most
    assert largest["f0"].numel() <= size.get("max_frames", 10**6)
