"""ttsstream.hf.Trainer, in one process and under torchrun."""

import doctest
import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch

from tests import helpers
from tests.helpers import ROOT
from ttsstream import Sampling, SettingsError, Shapes, StateError, TTSDataset

transformers = pytest.importorskip("transformers")

from tests.trainers import hf_jobs as jobs  # noqa: E402
from ttsstream.hf import Trainer  # noqa: E402

FORMS = pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])


def torchrun(ranks, job, url, folder, **options):
    """Return each rank's result, or None if the job was killed."""
    command = [sys.executable, *helpers.torchrun(ranks), "-m", jobs.__name__, job, url, folder, json.dumps(options)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600)
    if "SIGKILL" in done.stderr:
        return None
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"result-{rank}.json").read_text()) for rank in range(ranks)]


def by_epoch(seen):
    epochs = sorted({epoch for _, epoch, _ in seen})
    return [sorted(idx for _, own, idx in seen if own == epoch) for epoch in epochs]


def before(step, seen):
    return [entry for entry in seen if entry[0] < step]


@pytest.fixture(scope="module")
def everyone(corpus):
    """The `idx` of each utterance that the jobs train on."""
    return jobs.dataset(corpus.url, 1).catalog["idx"].to_pylist()


@pytest.fixture(scope="module")
def texts(corpus):
    """Those utterances' tokens, in the same order."""
    found = {}
    for batch in TTSDataset(corpus.url, split="val", batch_size=1, overrides={"batch.fields": ["text"]}):
        found[int(batch["idx"])] = batch["text"]
    return [found[idx] for idx in sorted(found)]


def mean_loss(model, texts):
    """The loss over all labels, from one utterance at a time."""
    total = sum(model(input_ids=text, labels=text).loss * (text.shape[1] - 1) for text in texts)
    return total / sum(text.shape[1] - 1 for text in texts)


@pytest.fixture(scope="module")
def unbroken(corpus, tmp_path_factory):
    """Three epochs on one rank, with a checkpoint after each step."""
    folder = tmp_path_factory.mktemp("unbroken")
    result = jobs.train(corpus.url, folder)
    return result | {"folder": folder, "per_epoch": result["steps"] // 3}


def checkpoint(run, step):
    return str(run["folder"] / f"checkpoint-{step}")


# Resuming


def test_each_epoch_holds_each_utterance_once_in_a_new_order(unbroken, everyone):
    orders = [tuple(idx for _, own, idx in unbroken["seen"] if own == epoch) for epoch in range(3)]

    assert by_epoch(unbroken["seen"]) == [everyone] * 3
    assert len(set(orders)) == 3


@pytest.mark.parametrize(("epochs", "steps"), [(0, 2), (1, -1), (1, 0), (2, 1), (3, 0)])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(corpus, unbroken, tmp_path, epochs, steps):
    step = epochs * unbroken["per_epoch"] + steps

    resumed = jobs.train(corpus.url, tmp_path, resume=checkpoint(unbroken, step), save_strategy="no")

    assert before(step, unbroken["seen"]) + resumed["seen"] == unbroken["seen"]
    assert resumed["weights"] == unbroken["weights"]


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_change_nothing(corpus, unbroken, tmp_path, persistent):
    workers = {"dataloader_num_workers": 1, "dataloader_persistent_workers": persistent}

    resumed = jobs.train(corpus.url, tmp_path, resume=checkpoint(unbroken, 2), save_strategy="no", **workers)

    assert resumed["weights"] == unbroken["weights"]


@pytest.mark.parametrize("batch_size", [1, 5])
def test_another_global_batch_keeps_the_epochs_and_the_schedules_end(corpus, unbroken, everyone, tmp_path, batch_size):
    step = unbroken["per_epoch"] + 2

    resumed = jobs.train(corpus.url, tmp_path, resume=checkpoint(unbroken, step), batch_size=batch_size)
    again = jobs.train(
        corpus.url, tmp_path / "again", resume=str(tmp_path / f"checkpoint-{step + 1}"), batch_size=batch_size
    )

    last = tmp_path / f"checkpoint-{resumed['steps']}"
    assert by_epoch(before(step, unbroken["seen"]) + resumed["seen"]) == [everyone] * 3
    assert json.loads((last / "trainer_state.json").read_text())["epoch"] == 3
    assert torch.load(last / "scheduler.pt")["_last_lr"][0] == 0
    assert again["weights"] == resumed["weights"]


def test_a_run_may_end_within_an_epoch(corpus, unbroken, tmp_path):
    def steps(**length):
        return jobs.train(corpus.url, tmp_path, resume=checkpoint(unbroken, 3), save_strategy="no", **length)["steps"]

    assert steps(num_train_epochs=1.5) == np.ceil(1.5 * unbroken["per_epoch"])
    assert steps(max_steps=unbroken["per_epoch"] + 1) == unbroken["per_epoch"] + 1
    assert steps(max_steps=3) == 3


@pytest.mark.parametrize("written", [None, '{"best_glo'])
def test_a_checkpoint_whose_saving_was_cut_short_is_passed_over(corpus, unbroken, tmp_path, written):
    for step in (9, 10):
        shutil.copytree(checkpoint(unbroken, step), tmp_path / f"checkpoint-{step}")
    (tmp_path / "checkpoint-10/trainer_state.json").unlink()
    if written:
        (tmp_path / "checkpoint-10/trainer_state.json").write_text(written)

    resumed = jobs.train(corpus.url, tmp_path, resume=True, save_strategy="no")

    assert resumed["seen"][0][0] == 9
    assert resumed["weights"] == unbroken["weights"]


def test_a_checkpoint_from_the_middle_of_a_step_repeats_that_step(corpus, unbroken, tmp_path):
    """enable_jit_checkpoint saves there on SIGTERM."""

    class SavesEarly(jobs.Recorder):
        def training_step(self, model, *arguments):
            if self.state.global_step == 2:
                self._save_checkpoint(model, None)
            return super().training_step(model, *arguments)

    args = jobs.arguments(tmp_path, max_steps=3, gradient_accumulation_steps=2)
    SavesEarly(jobs.llama(), args, train_dataset=jobs.dataset(corpus.url, 2)).train()

    resumed = jobs.train(corpus.url, tmp_path, resume=True, save_strategy="no")

    assert before(2, unbroken["seen"]) + resumed["seen"] == unbroken["seen"]


def test_a_checkpoint_without_the_loaders_state_resumes_only_afresh(corpus, unbroken, everyone, tmp_path):
    shutil.copytree(checkpoint(unbroken, unbroken["per_epoch"] + 2), tmp_path / "checkpoint-1")
    (tmp_path / "checkpoint-1/ttsstream_loader.json").unlink()

    with pytest.raises(StateError, match=r"has no ttsstream_loader\.json.*ignore_data_skip=True"):
        jobs.train(corpus.url, tmp_path, resume=True)
    afresh = jobs.train(corpus.url, tmp_path, resume=True, ignore_data_skip=True, save_strategy="no")

    assert afresh["seen"][0][1] == 1
    assert by_epoch(afresh["seen"]) == [everyone] * 2


def test_a_checkpoint_of_other_data_is_refused(corpus, unbroken, tmp_path):
    trainer = Trainer(jobs.llama(), jobs.arguments(tmp_path), train_dataset=jobs.dataset(corpus.url, 2, seed=1))

    with pytest.raises(StateError, match="seed was 0 and is now 1"):
        trainer.train(checkpoint(unbroken, 2))
    with pytest.raises(StateError, match="no whole checkpoint"):
        trainer.train(resume_from_checkpoint=True)


def test_an_epoch_whose_rest_fills_no_larger_batch_is_over(corpus, tmp_path):
    def trainer(batch_size):
        args = jobs.arguments(tmp_path, num_train_epochs=2, save_strategy="steps", save_steps=10)
        return jobs.Recorder(jobs.llama(), args, train_dataset=jobs.dataset(corpus.url, batch_size, drop_last=True))

    trainer(2).train()
    resumed = trainer(12)
    resumed.train(str(tmp_path / "checkpoint-10"))

    assert {(step, epoch) for step, epoch, _ in resumed.seen} == {(10, 1)}


# The loss


class OwnLoss(Trainer):
    """Takes a batch's mean, and knows nothing of `num_items_in_batch`."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        return (outputs.loss, outputs) if return_outputs else outputs.loss


@pytest.mark.parametrize("kind", [Trainer, OwnLoss])
@pytest.mark.parametrize(
    ("batch_size", "accumulation", "options"),
    [(5, 5, {}), (1, 30, {}), (16, 2, {"shapes": Shapes(max_shapes=1)}), (1, 30, {"packed": True})],
    ids=["uneven", "batches of only fillers", "rows of fillers", "packed"],
)
def test_a_steps_gradient_is_that_of_the_mean_over_its_labels(
    corpus, texts, tmp_path, kind, batch_size, accumulation, options
):
    expected, model = jobs.llama(), jobs.llama()
    loss = mean_loss(expected, texts)
    loss.backward()
    torch.optim.SGD(expected.parameters(), lr=1).step()
    data = jobs.dataset(corpus.url, batch_size, sampling=Sampling(bucket_width=None), **options)
    descent = {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "num_train_epochs": 1}

    args = jobs.arguments(tmp_path, gradient_accumulation_steps=accumulation, **descent)
    result = kind(model, args, train_dataset=data).train()

    assert result.global_step == 1
    assert result.training_loss == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close(jobs.weights(model), jobs.weights(expected))


class Bigram(torch.nn.Embedding):
    def forward(self, input_ids):
        return {"logits": super().forward(input_ids)}


def test_a_loss_function_gets_the_labels_that_the_model_does_not_take(corpus, texts, tmp_path):
    def cross_entropy(outputs, labels, num_items_in_batch):
        logits = outputs["logits"][:, :-1].mT
        return torch.nn.functional.cross_entropy(logits, labels[:, 1:], reduction="sum") / num_items_in_batch

    model, labels = Bigram(jobs.VOCABULARY, jobs.VOCABULARY), sum(text.shape[1] - 1 for text in texts)
    expected = sum(cross_entropy(model(text), text, labels) for text in texts).item()
    args = jobs.arguments(tmp_path, gradient_accumulation_steps=30, num_train_epochs=1)
    data = jobs.dataset(corpus.url, 1, packed=True)

    result = Trainer(model, args, train_dataset=data, compute_loss_func=cross_entropy).train()

    assert result.training_loss == pytest.approx(expected, rel=1e-5)


class MeanFrame(torch.nn.Module):
    """Takes the default batch, and has no labels."""

    def __init__(self):
        super().__init__()
        self.guess = torch.nn.Parameter(torch.zeros(()))

    def forward(self, output_lengths, return_loss=True):
        return {"loss": (output_lengths - self.guess).mean()}


def test_without_labels_the_loss_is_the_mean_over_utterances(corpus, tmp_path):
    def data(batch_size, **options):
        return TTSDataset(corpus.url, split="val", batch_size=batch_size, **options)

    frames = torch.cat([batch["output_lengths"] for batch in data(1)]).double().mean().item()
    args = jobs.arguments(tmp_path, gradient_accumulation_steps=30, num_train_epochs=1)
    trainer = Trainer(MeanFrame(), args, train_dataset=data(1, sampling=Sampling(bucket_width=None)))

    assert trainer.evaluate(data(7, accumulation=3))["eval_loss"] == pytest.approx(frames)
    assert trainer.train().training_loss == pytest.approx(frames)


@FORMS
def test_the_model_gets_no_bookkeeping(corpus, tmp_path, packed):
    model, names = jobs.llama(), set()
    model.register_forward_pre_hook(lambda _, __, inputs: names.update(inputs), with_kwargs=True)
    args = jobs.arguments(tmp_path, max_steps=1, remove_unused_columns=False)

    Trainer(model, args, train_dataset=jobs.dataset(corpus.url, 2, packed=packed)).train()

    assert not names & {"keys", "valid", "idx", "corpus", "sequence_ids"}
    assert ("cu_seq_lens_q" in names) == packed


# Evaluation


@FORMS
@pytest.mark.parametrize(("batch_size", "accumulation"), [(1, 1), (7, 3)])
def test_predictions_hold_each_utterance_once(corpus, texts, tmp_path, packed, batch_size, accumulation):
    model = jobs.llama().eval()
    data = jobs.dataset(corpus.url, batch_size, accumulation=accumulation, packed=packed)

    predictions, labels, metrics = Trainer(model, jobs.arguments(tmp_path)).predict(data)

    assert metrics["test_loss"] == pytest.approx(mean_loss(model, texts).item(), rel=1e-6)
    for text, predicted, own in zip(texts, predictions, labels, strict=True):
        assert own[1:][own[1:] != -100].tolist() == text[0, 1:].tolist()
        torch.testing.assert_close(torch.from_numpy(predicted[: text.shape[1]]), model(text).logits[0])


@FORMS
def test_the_first_label_counts_for_nothing_in_a_model_that_names_no_loss(corpus, texts, tmp_path, packed):
    config = transformers.GPT2Config(vocab_size=jobs.VOCABULARY, n_embd=16, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config).eval()

    metrics = Trainer(model, jobs.arguments(tmp_path)).evaluate(jobs.dataset(corpus.url, 3, packed=packed))

    assert metrics["eval_loss"] == pytest.approx(mean_loss(model, texts).item(), rel=1e-6)


class Codebooks(torch.nn.Module):
    """Takes [packs, codebooks, length], and returns it."""

    def forward(self, input_ids, labels):
        return {"loss": input_ids.float().mean(), "logits": input_ids[..., None].float()}


def test_packs_of_several_codebooks_are_divided_along_their_time_axis(corpus, texts, tmp_path):
    def with_codebooks(batch):
        return {name: torch.stack([batch[name]] * 3, dim=1) for name in ("input_ids", "labels")}

    data = jobs.dataset(corpus.url, 2, packed=True, layout=with_codebooks)

    predictions = Trainer(Codebooks(), jobs.arguments(tmp_path)).predict(data).predictions

    assert [each[each != -100].tolist() for each in predictions] == [text[0].tolist() * 3 for text in texts]


def test_ours_and_other_datasets_are_evaluated_side_by_side_during_training(corpus, texts, tmp_path):
    other = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 3
    every_step = {"eval_strategy": "steps", "eval_steps": 1, "include_for_metrics": ["inputs"]}
    trainer = Trainer(
        jobs.llama(),
        jobs.arguments(tmp_path, max_steps=2, **every_step),
        train_dataset=jobs.dataset(corpus.url, 4),
        eval_dataset={"ours": jobs.dataset(corpus.url, 5, accumulation=2), "other": other},
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
        compute_metrics=lambda each: {"rows": len(each.predictions), "inputs": len(each.inputs)},
    )

    trainer.train()
    metrics = trainer.evaluate()

    assert metrics["eval_ours_rows"] == metrics["eval_ours_inputs"] == len(texts)
    assert metrics["eval_other_rows"] == len(other)
    assert metrics["eval_ours_loss"] == pytest.approx(mean_loss(trainer.model, texts).item(), rel=1e-6)


def test_another_dataset_trains_as_under_the_stock_trainer(tmp_path):
    rows = [{"input_ids": [1, row, 3], "labels": [1, row, 3]} for row in range(20)]
    ours, stock = (
        kind(jobs.llama(), jobs.arguments(tmp_path), train_dataset=rows) for kind in (Trainer, transformers.Trainer)
    )

    for trainer in ours, stock:
        transformers.set_seed(0)
        trainer.train()

    assert torch.equal(jobs.weights(ours.model), jobs.weights(stock.model))


# What is refused


@pytest.mark.parametrize(
    ("data", "args", "message"),
    [
        ({"accumulation": 2}, {}, "accumulation=2, but gradient_accumulation_steps is 1"),
        ({"rank": 0, "world_size": 2}, {}, "is rank 0 of 2, but the Trainer is rank 0 of 1"),
        ({"features": "device"}, {}, 'features="host"'),
        ({"layout": lambda batch: batch["text"]}, {}, "needs each batch as a dict"),
        ({"layout": "radmmm"}, {}, "but the batch has only"),
        ({"layout": lambda batch: {"labels": batch["text"].reshape(1, -1)}}, {}, "one row for each utterance"),
        ({}, {"auto_find_batch_size": True}, "cannot shrink"),
        ({}, {"dataloader_in_order": False}, "planned order"),
    ],
)
def test_training_refuses_what_it_cannot_honour(corpus, tmp_path, data, args, message):
    trainer = Trainer(jobs.llama(), jobs.arguments(tmp_path, **args), train_dataset=jobs.dataset(corpus.url, 4, **data))

    with pytest.raises(SettingsError, match=message):
        trainer.train()


@pytest.mark.parametrize(
    ("data", "args", "message"),
    [
        ({"drop_last": True}, {}, "leave out or repeat"),
        ({"sampling": Sampling(steps_per_epoch=2)}, {}, "leave out or repeat"),
        ({}, {"include_for_metrics": ["loss"]}, "a loss for each batch"),
        ({}, {"batch_eval_metrics": True}, "gathered at the end"),
    ],
)
def test_evaluation_refuses_what_it_cannot_honour(corpus, tmp_path, data, args, message):
    with pytest.raises(SettingsError, match=message):
        Trainer(jobs.llama(), jobs.arguments(tmp_path, **args)).evaluate(jobs.dataset(corpus.url, 4, **data))


def test_a_collator_and_ranks_that_share_a_batch_are_refused(corpus, tmp_path):
    data, model = jobs.dataset(corpus.url, 4), jobs.llama()

    with pytest.raises(SettingsError, match="Leave data_collator out"):
        Trainer(model, jobs.arguments(tmp_path), data_collator=lambda rows: rows, train_dataset=data).train()
    trainer = Trainer(model, jobs.arguments(tmp_path), train_dataset=data)
    trainer.get_tp_size = lambda: 2
    with pytest.raises(SettingsError, match="makes 2 ranks share a batch"):
        trainer.train()


def test_a_model_that_mixes_a_packs_sequences_is_refused(corpus, tmp_path):
    model = transformers.BloomForCausalLM(transformers.BloomConfig(vocab_size=jobs.VOCABULARY, n_layer=1))
    trainer = Trainer(model, jobs.arguments(tmp_path), train_dataset=jobs.dataset(corpus.url, 2, packed=True))

    with pytest.raises(SettingsError, match="BloomForCausalLM does not keep the sequences of a pack apart"):
        trainer.train()


def test_a_loss_can_tell_each_tokens_corpus(corpus, tmp_path):
    seen = Counter()

    class ByCorpus(Trainer):
        def compute_loss(self, model, inputs, *arguments, **options):
            owners = self.bookkeeping["sequence_ids"]
            assert (owners >= 0).sum() >= (inputs["labels"] != -100).sum()
            seen.update(self.bookkeeping["corpus"][number] for number in owners[owners >= 0].unique())
            return super().compute_loss(model, inputs, *arguments, **options)

    data = jobs.dataset(corpus.url, 2, packed=True)
    trainer = ByCorpus(jobs.llama(), jobs.arguments(tmp_path, num_train_epochs=1), train_dataset=data)
    trainer.train()
    trainer.evaluate(data)
    assert seen == Counter(2 * data.catalog["corpus"].to_pylist())


def test_a_mask_that_hides_the_boundaries_is_refused(corpus, tmp_path):
    def with_mask(batch):
        return batch | {"attention_mask": batch["sequence_ids"] >= 0}

    with pytest.raises(SettingsError, match="give it no attention_mask"):
        Trainer(jobs.llama(), jobs.arguments(tmp_path)).evaluate(
            jobs.dataset(corpus.url, 2, packed=True, layout=with_mask)
        )


@pytest.mark.slow
def test_transformers_is_needed_only_by_the_trainer():
    program = "import sys; sys.modules['transformers'] = None; from ttsstream import TTSLoader; import ttsstream.hf"

    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)

    assert "SettingsError: ttsstream.hf needs the extra `transformers`" in done.stderr


def test_the_docstrings_example_runs(corpus, tmp_path, monkeypatch):
    shutil.copytree(corpus.url, tmp_path / "data/multi")
    monkeypatch.chdir(tmp_path)
    [example] = [test for test in doctest.DocTestFinder().find(Trainer, globs=globals()) if test.examples]

    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


# Several ranks


@pytest.mark.slow
@FORMS
def test_two_ranks_resume_bit_for_bit_and_on_three_ranks_or_one(corpus, tmp_path, packed):
    everyone = jobs.dataset(corpus.url, 1, split="train").catalog["idx"].to_pylist()
    options = {"split": "train", "packed": packed, "batch_size": 1 if packed else 7, "dataloader_num_workers": 1}
    whole = torchrun(2, "train", corpus.url, tmp_path / "whole", **options)
    seen, per_epoch = whole[0]["seen"] + whole[1]["seen"], whole[0]["steps"] // 3
    steps = [1, per_epoch, per_epoch + 1]
    folder = tmp_path / "killed"
    checkpoints = [str(folder / f"checkpoint-{step}") for step in steps]

    killed = torchrun(2, "train_until_killed", corpus.url, folder, step=2 * per_epoch + 2, **options)
    resumed = torchrun(2, "train", corpus.url, folder, resume=True, **options)
    on_two = torchrun(2, "resume_from_each", corpus.url, folder, checkpoints=checkpoints, **options)
    on_three = torchrun(3, "resume_from_each", corpus.url, folder, checkpoints=checkpoints, **options)
    on_one = [jobs.resume_from_each(corpus.url, folder, checkpoints=checkpoints, **options)]

    assert per_epoch > 2
    assert killed is None
    assert [run["weights"] == whole[0]["weights"] for run in (resumed[0], *on_two[0])] == [True] * 4
    for ranks in on_three, on_one:
        for place, step in enumerate(steps):
            later = [entry for runs in ranks for entry in runs[place]["seen"]]
            assert by_epoch(before(step, seen) + later) == [everyone] * 3


@pytest.mark.slow
@FORMS
@pytest.mark.parametrize("ranks", [2, 3])
def test_losses_metrics_and_gradients_do_not_depend_on_the_ranks(corpus, tmp_path, packed, ranks):
    global_batch = 6
    alone = jobs.measure(corpus.url, tmp_path, batch_size=global_batch, packed=packed)

    results = torchrun(ranks, "measure", corpus.url, tmp_path, batch_size=global_batch // ranks, packed=packed)

    for result in results:
        for name in ("eval_loss", "eval_rows", "eval_labels"):
            assert result["metrics"][name] == pytest.approx(alone["metrics"][name], rel=1e-6)
        assert result["losses"] == pytest.approx(alone["losses"], rel=1e-5)
        assert result["weights"] == pytest.approx(alone["weights"], abs=1e-5)
