"""Trainer: the places where Hugging Face's Trainer must treat a TTSDataset differently."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.utils import gather_object
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.trainer_utils import EvalLoopOutput, denumpify_detensorize, unwrap_peft_model

from ttsstream.dataset import TTSDataset
from ttsstream.errors import SettingsError
from ttsstream.hf.inputs import InputMaker, Inputs, is_packed, with_some_labels
from ttsstream.hf.loaders import check_evaluation, check_training, make_loader
from ttsstream.hf.predictions import split_by_utterance, stack_utterances
from ttsstream.hf.resuming import Schedule, begin_checkpoint, find_last_checkpoint, start_loader
from ttsstream.hf.separation import check_separation, plan_trial
from ttsstream.loader import TTSLoader


class Trainer(transformers.Trainer):
    """A subclass of Hugging Face's `Trainer` that trains and evaluates on a `TTSDataset`.

    It takes the same arguments as Hugging Face's Trainer, and treats any other kind of dataset as that Trainer does. To
    use it, install the extra `transformers`.

    Each checkpoint includes the loader's state. A resumed run therefore continues with the next batch, even on another
    number of ranks.

    The loss of a step is the mean over all labels of all ranks and micro-steps. If the batches have no `labels`, the
    loss is the mean over the utterances. Fillers add nothing to the loss.

    An evaluation counts each utterance exactly once. Predictions have one row for each utterance, in the order of the
    dataset's `catalog`.

    Attributes:
        bookkeeping: A dict that tells which utterances are in the current batch, for use in your own `compute_loss`. It
            holds the batch's `keys`, `idx`, `corpus`, `valid` and `sequence_ids`, where the batch has them. These
            values are not passed to the model, and their tensors are on the CPU.

    Raises:
        SettingsError: The Trainer's arguments would collate the dataset's batches again, divide them, or share them
            among ranks. This error is also raised if an evaluation would leave out or repeat utterances, or if the
            model does not keep packed sequences apart.
        StateError: The checkpoint to resume from has no loader state, or its state belongs to other data or settings.

    Example:
        >>> from transformers import LlamaConfig, LlamaForCausalLM, TrainingArguments
        >>> from ttsstream.hf import Trainer
        >>> def as_inputs(batch):
        ...     return {"input_ids": batch["text"], "labels": batch["text"].masked_fill(batch["text"] == 0, -100)}
        >>> data = TTSDataset("data/multi", batch_size=8, layout=as_inputs, overrides={"batch.fields": ["text"]})
        >>> sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        >>> model = LlamaForCausalLM(LlamaConfig(vocab_size=len(data.frontend.symbols), **sizes))
        >>> trainer = Trainer(model, TrainingArguments("run", max_steps=2), train_dataset=data)
        >>> trainer.train().global_step
        {...}
        2
    """

    control: Any
    loss_is_scaled_for_ga: bool | None
    _loss_shifts_labels: bool

    bookkeeping: Mapping[str, Any] = {}
    _resumes_from: Path | None = None
    _loader: TTSLoader | None = None  # that of the latest training run, if it is one of ours
    _schedule: Schedule
    # By global step, before and after the current one. A checkpoint may be saved while a step has only begun.
    _loader_states: dict[int, dict[str, Any]]
    _separating_model: object = None  # the model that has been found to keep packed sequences apart

    # Loaders

    def get_train_dataloader(self) -> Any:
        """Internal: return a TTSLoader for a TTSDataset."""
        if isinstance(self.train_dataset, TTSDataset):
            return make_loader(self.train_dataset, self.args, self.args.gradient_accumulation_steps)
        return super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """Internal: return a TTSLoader for a TTSDataset, or for its name among several."""
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(dataset, str):
            dataset = self.eval_dataset[dataset]
        if not isinstance(dataset, TTSDataset):
            return super().get_eval_dataloader(eval_dataset)
        if dataset not in self._eval_loaders:
            self._eval_loaders[dataset] = make_loader(dataset, self.args)
        return self._eval_loaders[dataset]

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """Internal: return a TTSLoader for a TTSDataset."""
        if isinstance(test_dataset, TTSDataset):
            return make_loader(test_dataset, self.args)
        return super().get_test_dataloader(test_dataset)

    def num_examples(self, dataloader: Any) -> Any:
        """Internal: count utterances, whereas a TTSDataset's length counts batches."""
        if isinstance(dataloader, TTSLoader):
            return dataloader.dataset.num_utterances
        return super().num_examples(dataloader)

    @cached_property
    def _eval_loaders(self) -> dict[TTSDataset, TTSLoader]:
        return {}

    # Starting and resuming

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        """Train the model, as Hugging Face's `Trainer.train` does.

        Args:
            resume_from_checkpoint: The folder of a checkpoint to resume from. Pass True to resume from the latest
                checkpoint in `output_dir` that was saved completely. By default, training starts from the beginning.
            arguments, options: These are passed on to Hugging Face's `Trainer.train`.
        """
        if resume_from_checkpoint is True and isinstance(self.train_dataset, TTSDataset):
            resume_from_checkpoint = str(find_last_checkpoint(Path(self.args.output_dir)))
        return super().train(resume_from_checkpoint, *arguments, **options)

    def _inner_training_loop(self, *arguments: Any, resume_from_checkpoint: Any = None, **options: Any) -> Any:
        self._resumes_from = Path(resume_from_checkpoint) if resume_from_checkpoint else None
        return super()._inner_training_loop(*arguments, resume_from_checkpoint=resume_from_checkpoint, **options)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """Internal: restore the loader, and work out the run's length from its place."""
        self._loader = None
        if not isinstance(dataloader, TTSLoader):
            return super().set_initial_training_values(args, dataloader)
        check_training(self, dataloader.dataset)
        self._loader = dataloader
        self._schedule = schedule = start_loader(dataloader, self._resumes_from, afresh=args.ignore_data_skip)
        self._loader_states = {schedule.global_step: dataloader.state_dict()}
        last_step = args.max_steps if args.max_steps > 0 else schedule.last_step(args.num_train_epochs)
        utterances = dataloader.dataset.num_utterances
        in_a_step = utterances / dataloader.dataset.reader.plan.sweep_steps
        return (
            schedule.count_epochs(last_step),
            schedule.per_epoch,
            utterances,
            round(last_step * in_a_step),
            round(in_a_step),
            len(dataloader),
            last_step,
        )

    def _init_training_state(self, *arguments: Any, **options: Any) -> Any:
        """Return the first epoch, and the batches of it that are done."""
        by_global_step = super()._init_training_state(*arguments, **options)
        if self._loader is None:
            return by_global_step
        return self._schedule.epoch, self._schedule.done * self.args.gradient_accumulation_steps

    def _prepare_for_training(self, *arguments: Any, **options: Any) -> Any:
        # An evaluation marks the model as prepared. Accelerate would then not wrap it for several ranks, and each rank
        # would train a model of its own.
        is_sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled
        is_unwrapped = self.model_wrapped is self.model and self.args.world_size > 1 and not is_sharded
        if self._loader is not None and is_unwrapped and self.model.__dict__.pop("_is_accelerate_prepared", False):
            self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)  # preparing adds the autocast again
        return super()._prepare_for_training(*arguments, **options)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Internal: a restored TTSLoader has no batches to skip."""
        if isinstance(dataloader, TTSLoader):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def _run_epoch(self, *, epoch: int, **options: Any) -> None:
        if self._loader is not None:
            steps = self._schedule.steps_in(epoch)
            options["num_update_steps_per_epoch"] = steps
            options["steps_in_epoch"] = steps * self.args.gradient_accumulation_steps
        super()._run_epoch(epoch=epoch, **options)

    # Checkpoints

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._loader is not None and self.args.should_save:
            step = self.state.global_step
            begin_checkpoint(Path(self._get_output_dir(trial), f"checkpoint-{step}"), self._loader_states[step])
        super()._save_checkpoint(model, trial)

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        if self._loader is not None:  # the next file marks the checkpoint as whole, so all ranks must have saved
            self.accelerator.wait_for_everyone()

    # A training step

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        """Internal: take one step's batches, and give each its share of the step's loss."""
        if self._loader is None:
            return super().get_batch_samples(epoch_iterator, num_batches, device)
        step = [with_some_labels(self._make_inputs(next(epoch_iterator))) for _ in range(num_batches)]
        done = self.state.global_step
        self._loader_states = {done: self._loader_states[done], done + 1: self._loader.state_dict()}
        own_weight = torch.tensor([sum(inputs.weight for inputs in step)], device=device)
        mean_weight = int(self.accelerator.gather(own_weight).sum()) / self.args.world_size
        for inputs in step:  # the ranks' gradients are averaged
            inputs.share = inputs.weight / mean_weight if inputs.weight else 0.0
        return step, None

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        """Internal: add the batch's share of the step's gradients."""
        if self._loader is None:
            return super().training_step(model, inputs, num_items_in_batch)
        if not isinstance(inputs, Inputs):
            raise SettingsError(
                f"{type(self).__name__}.training_step replaced its inputs, which carry the batch's share of the loss. "
                "Change the inputs in place, or change them in compute_loss."
            )
        self.bookkeeping = inputs.bookkeeping
        # The base class divides the loss by this, whichever compute_loss a subclass has.
        self.current_gradient_accumulation_steps = 1 / inputs.share if inputs.share else math.inf
        with self._taking_batch_means():
            own_labels = self._get_num_items_in_batch([inputs], self.args.device)
            return super().training_step(model, inputs, own_labels)

    @contextmanager
    def _taking_batch_means(self) -> Iterator[None]:
        """Make a loss the mean over one batch of this rank, whether or not the model heeds `num_items_in_batch`."""
        earlier = self.args.average_tokens_across_devices, self.loss_is_scaled_for_ga, self._loss_shifts_labels
        self.args.average_tokens_across_devices = self.loss_is_scaled_for_ga = False
        self._loss_shifts_labels = self._shifts_labels
        try:
            yield
        finally:
            self.args.average_tokens_across_devices, self.loss_is_scaled_for_ga, self._loss_shifts_labels = earlier

    def _make_inputs(self, batch: Any) -> Inputs:
        maker = InputMaker(
            forward=self._bare_model.forward,
            label_names=self.label_names,
            removes_unused=self.args.remove_unused_columns,
            shifts_labels=self._shifts_labels,
        )
        inputs = maker.make(batch)
        if is_packed(batch) and self._separating_model is not self.model:
            self._check_separation(maker.for_bare_call(inputs), batch["sequence_ids"])
        return inputs

    def _check_separation(self, inputs: dict[str, Any], sequence_ids: torch.Tensor) -> None:
        """Try the model on this batch, if any rank has a pack of several sequences."""
        name, args = self._tokens_name, self.args
        trial = plan_trial(inputs.get(name), sequence_ids)
        if self.accelerator.gather(torch.tensor([int(trial is not None)], device=args.device)).any():
            is_mixed = bool(args.bf16 or args.fp16 or args.tf32)
            check_separation(self.model, self._prepare_inputs(inputs), name, trial, mixed_precision=is_mixed)
            self._separating_model = self.model

    @property
    def _tokens_name(self) -> str:
        return getattr(self.model, "main_input_name", "input_ids")

    @property
    def _bare_model(self) -> Any:
        return unwrap_peft_model(self.accelerator.unwrap_model(self.model, keep_torch_compile=False))

    @property
    def _shifts_labels(self) -> bool:
        """Whether a row's first label is never predicted. The base class misses causal models without a `loss_type`."""
        model = self._bare_model
        is_causal = type(model).__name__ in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
        return self._loss_shifts_labels or (is_causal and getattr(model, "loss_type", None) is None)

    # Evaluation

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Internal: evaluate each utterance once. The ranks' batches differ in shape, so they gather at the end."""
        if not isinstance(dataloader, TTSLoader):
            return super().evaluation_loop(
                dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
            )
        check_evaluation(self, dataloader.dataset)
        super().evaluation_loop(iter(()), description)  # over no batches, it only prepares the model
        if prediction_loss_only is None:
            prediction_loss_only = self.args.prediction_loss_only
        own_losses, own_utterances = self._predict_batches(dataloader, prediction_loss_only, ignore_keys)
        losses, utterances = gather_object(own_losses), sorted(gather_object(own_utterances), key=itemgetter(0))

        predictions = labels = tokens = None
        if utterances:
            columns = zip(*(parts for _, parts in utterances), strict=True)
            pad = self.args.eval_do_concat_batches
            predictions, labels, tokens = (stack_utterances(column, pad=pad) for column in columns)
        metrics = {}
        if self.compute_metrics is not None and predictions is not None and labels is not None:
            metrics = self.compute_metrics(transformers.EvalPrediction(predictions, labels, tokens))
        if losses:
            metrics["loss"] = sum(loss * weight for loss, weight in losses) / sum(weight for _, weight in losses)
        prefix = f"{metric_key_prefix}_"
        metrics = {prefix + name.removeprefix(prefix): value for name, value in denumpify_detensorize(metrics).items()}
        return EvalLoopOutput(predictions, labels, metrics, self.num_examples(dataloader))

    def _predict_batches(
        self, loader: TTSLoader, loss_only: bool, ignore_keys: list[str] | None
    ) -> tuple[list[tuple[float, int]], list[tuple[int, Any]]]:
        """Return this rank's mean losses with their weights, and each utterance's prediction, labels and tokens."""
        model = self._wrap_model(self.model, training=False)
        self.callback_handler.eval_dataloader = loader
        losses, utterances = [], []
        loader.set_epoch(0)  # every evaluation has the same random draws
        for batch in loader:
            inputs = self._make_inputs(batch)
            self.bookkeeping = inputs.bookkeeping
            with self._taking_batch_means():
                loss, logits, labels = self.prediction_step(model, inputs, loss_only, ignore_keys=ignore_keys)
            if loss is not None and inputs.weight:
                losses.append((float(loss), inputs.weight))
            if logits is not None and batch["valid"].any():
                if self.preprocess_logits_for_metrics is not None:
                    logits = self.preprocess_logits_for_metrics(logits, labels)
                tokens = inputs[self._tokens_name] if "inputs" in self.args.include_for_metrics else None
                utterances += split_by_utterance((logits, labels, tokens), batch)
            self.control = self.callback_handler.on_prediction_step(self.args, self.state, self.control)
        return losses, utterances
