"""One column never holds the results of two functions or two sets of weights."""

import numpy as np
import pytest

from tests.helpers import convert, manifest
from tests.shard.columns.datasets import make_dataset, read_column
from ttsstream import DataError, SettingsError
from ttsstream_shard import derive

DIFFERENT = r"values of x differ.*--restart.*restart=True.*--keep-work.*keep_work=True"


class Model:
    """Its name and its source are the same with any weights."""

    def __init__(self, weights, calls=1000):
        self.weights, self.calls_left = weights, calls

    def __call__(self, given):
        if isinstance(given, list):
            return list(map(self, given))
        self.calls_left -= 1
        if self.calls_left < 0:
            raise MemoryError("out of memory")
        return self.weights


def interrupt(url, weights, calls=5, **options):
    with pytest.raises(SettingsError, match="out of memory"):
        derive(url, {"x": Model(weights, calls)}, **options)


def resume(url, weights, **options):
    interrupt(url, weights[0], **options)
    derive(url, {"x": Model(weights[1])}, **options)


def update(url, weights, **options):
    derive(url, {"x": Model(weights[0])}, **options)
    make_dataset(url, [8], update=True)
    derive(url, {"x": Model(weights[1])}, update=True, **options)


def parts(url, weights, **options):
    for number in 0, 1:
        derive(url, {"x": Model(weights[number])}, part=(number, 2), **options)
    derive(url, finalize=True)


def distinct_values(url):
    return set(read_column(url, "x").values())


TOKENS, FLOATS = np.arange(400).reshape(4, 100), np.sin(np.arange(4000) / 7) - 5
WORDS = " ".join(f"word{n}" for n in range(30))
OTHER_WEIGHTS = {
    "tokens": (TOKENS, TOKENS + TOKENS % 3),
    "floats": (FLOATS, FLOATS * 1.03),
    "a score": (3.7, 3.8),
    "a text": ("one two", "one too"),
    "a shape": (TOKENS, TOKENS[:2]),
    "no value": (1, None),
    "a value where there was none": (None, 1),
}
ROUNDING = {
    "tokens": (TOKENS, TOKENS + (TOKENS % 30 == 0)),
    "floats": (FLOATS, FLOATS.astype(np.float16)),
    "a score": (3.7, 3.701),
    "a text": (WORDS, WORDS.replace("word7", "ward7")),
    "not a number": (float("nan"), float("nan")),
}


@pytest.mark.parametrize("reuse", [resume, update, parts])
@pytest.mark.parametrize("options", [{}, {"batch_size": 2}])
def test_other_weights_stop_a_resume_an_update_and_parts(url, reuse, options):
    with pytest.raises(DataError, match=DIFFERENT):
        reuse(url, (1, 2), **options)

    assert manifest(url)["columns"].get("x", {"utterances": 8})["utterances"] == 8
    assert ("x" in manifest(url)["columns"]) == (reuse is update)


@pytest.mark.parametrize("kind", OTHER_WEIGHTS)
def test_other_weights_show_in_any_kind_of_value(url, kind):
    with pytest.raises(DataError, match=DIFFERENT):
        resume(url, OTHER_WEIGHTS[kind])


@pytest.mark.parametrize("reuse", [resume, update, parts])
@pytest.mark.parametrize("kind", ROUNDING)
def test_rounding_and_a_few_other_tokens_pass(url, reuse, kind):
    reuse(url, ROUNDING[kind])

    assert manifest(url)["columns"]["x"]["utterances"] >= 8


@pytest.mark.parametrize("reuse", [resume, update, parts])
def test_the_work_can_be_kept(url, reuse):
    reuse(url, (1, 2), keep_work=True)

    assert distinct_values(url) == {1, 2}


@pytest.mark.parametrize("reuse", [resume, update])
def test_a_restart_derives_every_row_with_the_new_weights(url, reuse):
    reuse(url, (1, 2), restart=True)

    assert distinct_values(url) == {2}


def test_a_restart_that_is_interrupted_goes_on_without_the_old_work(url):
    interrupt(url, 1, calls=7)
    interrupt(url, 2, calls=3, restart=True)

    derive(url, {"x": Model(2)})

    assert distinct_values(url) == {2}


def test_the_work_of_every_earlier_run_is_compared(url):
    interrupt(url, 1, calls=3)
    interrupt(url, 2, calls=3, keep_work=True)

    for weights in 1, 2:
        with pytest.raises(DataError, match=DIFFERENT):
            derive(url, {"x": Model(weights)})


def test_a_function_that_draws_random_numbers_resumes(url):
    calls = []

    def dither(utterances):
        calls.append(1 / (len(calls) - 3))
        return list(np.random.rand(len(utterances), 20))

    with pytest.raises(SettingsError, match="ZeroDivisionError"):
        derive(url, {"x": dither}, batch_size=2)
    calls.append(0)

    derive(url, {"x": dither}, batch_size=2)


@pytest.mark.parametrize("calls_before", [0, 3])
def test_of_two_parts_that_run_at_once_with_other_weights_the_later_fails(url, calls_before):
    class Overtaken(Model):
        def __call__(self, given):
            if self.calls_left == 1000 - calls_before and self.weights == 1:
                derive(url, {"x": Overtaken(2)}, part=(1, 2), keep_work=True)  # as if it had looked earlier
            return super().__call__(given)

    with pytest.raises(DataError, match="differ from those of another part"):
        derive(url, {"x": Overtaken(1)}, part=(0, 2))

    assert "0/2. Run them" in convert(out=url, flags="--finalize", code=1).stderr


def test_a_part_that_restarts_keeps_the_work_of_parts_with_the_same_weights(url):
    derive(url, {"x": Model(1)}, part=(0, 2))
    derive(url, {"x": Model(1)}, part=(1, 2), restart=True, finalize=True)

    assert distinct_values(url) == {1}


def test_parts_that_restart_with_new_weights_leave_nothing_of_the_old(url):
    for number in 0, 1:
        derive(url, {"x": Model(1)}, part=(number, 2))
    derive(url, {"x": Model(2)}, part=(0, 2), restart=True)
    with pytest.raises(DataError, match="1/2"):
        derive(url, finalize=True)

    derive(url, {"x": Model(2)}, part=(1, 2), restart=True)
    derive(url, finalize=True)

    assert distinct_values(url) == {2}


def one(utterance):
    return {"x": 1}


def two(utterance):
    return {"x": 2}


def test_parts_of_two_functions_for_one_column_fail(url):
    convert(out=url, flags=f"--derive {__name__}:one --part 0/2 --finalize")

    failure = convert(out=url, flags=f"--derive {__name__}:two --part 1/2 --finalize", code=1)

    assert "0/2" in failure.stderr
    assert "x" not in manifest(url)["columns"]


def test_an_update_with_another_function_of_several_columns_stops(url):
    derive(url, one)
    make_dataset(url, [8], update=True)

    assert "--restart" in convert(out=url, flags=f"--derive {__name__}:two --update", code=1).stderr
    convert(out=url, flags=f"--derive {__name__}:two --update --restart")
    assert distinct_values(url) == {2}


def test_ready_made_arrays_may_be_given_for_the_new_rows_alone_but_may_not_contradict_the_old(url):
    derive(url, {"x": {f"c{n}": 1 for n in range(8)}})
    make_dataset(url, [8], update=True)

    with pytest.raises(DataError, match=DIFFERENT):
        derive(url, {"x": {f"c{n}": 2 for n in range(9)}}, update=True)
    derive(url, {"x": {"c8": 1}}, update=True)
    assert distinct_values(url) == {1}


def test_two_datasets_whose_column_has_two_functions_are_not_joined_unasked(url, tmp_path):
    other = make_dataset(tmp_path / "other", [8, 9], corpus="other")
    derive(url, one)
    derive(other, two)

    assert "two functions" in convert(url, other, out=tmp_path / "both", code=2).stderr
    convert(url, other, out=tmp_path / "both", flags="--keep-work")
