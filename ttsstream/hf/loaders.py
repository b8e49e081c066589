"""Makes a TTSLoader from a Trainer's arguments, and refuses the settings that it could not honour."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import transformers

from ttsstream.dataset import TTSDataset
from ttsstream.errors import SettingsError
from ttsstream.hf.inputs import BOOKKEEPING
from ttsstream.loader import TTSLoader
from ttsstream.loading.reader import Reader


@dataclass(frozen=True)
class KeepsBookkeeping:
    """A user's layout function, whose result also tells which utterance each row holds and which rows are fillers."""

    function: Callable[[Any], Any]

    def __call__(self, batch: Any) -> Any:
        kept = {name: batch[name] for name in BOOKKEEPING if name in batch}
        result = self.function(batch)
        return kept | dict(result) if isinstance(result, Mapping) else result


def make_loader(dataset: TTSDataset, args: Any, accumulation: int | None = None) -> TTSLoader:
    """Return a loader with the workers that `args` asks for. The user's dataset keeps its own settings."""
    reader = dataset.reader
    arguments, options = reader.arguments, reader.plan.options
    if callable(arguments.layout):
        arguments = replace(arguments, layout=KeepsBookkeeping(arguments.layout))
    if accumulation is not None and options.accumulation == 1:
        options = replace(options, accumulation=accumulation)
    if arguments is not reader.arguments or options != reader.plan.options:
        dataset = copy(dataset)
        dataset.reader = Reader(reader.view.mix, arguments, options, reader.rank)
    return TTSLoader(
        dataset,
        num_workers=args.dataloader_num_workers,
        pin_memory=args.dataloader_pin_memory,
        persistent_workers=args.dataloader_persistent_workers,
        prefetch_factor=args.dataloader_prefetch_factor,
        multiprocessing_context=args.dataloader_multiprocessing_context,
        in_order=args.dataloader_in_order,
    )


def check_training(trainer: Any, dataset: TTSDataset) -> None:
    """Refuse a trainer and a dataset that disagree about what a step holds."""
    _check_batches(trainer, dataset)
    planned, wanted = dataset.reader.plan.options.accumulation, trainer.args.gradient_accumulation_steps
    if planned != wanted:
        raise SettingsError(
            f"The TTSDataset has accumulation={planned}, but gradient_accumulation_steps is {wanted}, so the two would "
            "count steps differently. Give both the same number."
        )
    if trainer.args.auto_find_batch_size:
        raise SettingsError(
            "auto_find_batch_size cannot shrink the batches of a TTSDataset. Leave it out, and set batch_size or "
            "max_frames on the dataset."
        )


def check_evaluation(trainer: Any, dataset: TTSDataset) -> None:
    """Refuse an evaluation that would not count each utterance once."""
    _check_batches(trainer, dataset)
    options = dataset.reader.plan.options
    sampling = options.sampling
    if options.drop_last or sampling.steps_per_epoch or sampling.weights or sampling.temperature != 1:
        raise SettingsError(
            "The TTSDataset for evaluation would leave out or repeat utterances. Make it without drop_last, and "
            "without weights, a temperature or steps_per_epoch in its sampling."
        )
    if trainer.args.batch_eval_metrics:
        raise SettingsError(
            "batch_eval_metrics does not work with a TTSDataset, whose predictions are gathered at the end. Leave it "
            "out. To save memory, reduce the logits in preprocess_logits_for_metrics."
        )
    if "loss" in trainer.args.include_for_metrics:
        raise SettingsError(
            'include_for_metrics has "loss", but a model returns a loss for each batch, and not for each utterance. '
            "Leave it out, and compute the losses in preprocess_logits_for_metrics."
        )


def _check_batches(trainer: Any, dataset: TTSDataset) -> None:
    """Refuse whatever would collate, divide or share the batches that the dataset has planned for this rank."""
    args, reader, collator = trainer.args, dataset.reader, trainer.data_collator
    if (
        collator is not transformers.default_data_collator
        and type(collator) is not transformers.DataCollatorWithPadding
    ):
        raise SettingsError(
            "The Trainer has a data_collator, but a TTSDataset yields whole batches. Leave data_collator out, and "
            "make the model's inputs in TTSDataset(layout=function)."
        )
    if reader.arguments.raw:
        raise SettingsError(
            'The Trainer does not finish the raw batches of features="device". Give the TTSDataset features="host".'
        )
    sharing = trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size()
    if sharing > 1:
        raise SettingsError(
            f"Tensor, context or sequence parallelism makes {sharing} ranks share a batch, but this Trainer gives each "
            "rank its own batches. Use data parallelism alone, or a TTSLoader in your own loop."
        )
    if args.n_gpu > 1:
        raise SettingsError(
            f"This process sees {args.n_gpu} GPUs, and DataParallel would divide the TTSDataset's batches among them. "
            "Start one process for each GPU with torchrun, or choose one GPU with CUDA_VISIBLE_DEVICES."
        )
    world_size = reader.plan.options.world_size
    if (reader.rank, world_size) != (args.process_index, args.world_size):
        raise SettingsError(
            f"The TTSDataset is rank {reader.rank} of {world_size}, but the Trainer is rank {args.process_index} of "
            f"{args.world_size}, so utterances would be lost or repeated. Leave rank and world_size out of the "
            "dataset. For several ranks without GPUs, give the TrainingArguments use_cpu=True."
        )
