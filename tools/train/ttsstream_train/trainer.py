"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import asdict
from itertools import chain, islice
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from xxhash import xxh3_64_intdigest

from ttsstream import DataError, DeviceFeatures, StopSignal, StorageError
from ttsstream.launch.exits import DONE, InterruptedRunError, exit_code
from ttsstream.launch.peers import noticing_lost_peers
from ttsstream.runs.ranks import gather, together
from ttsstream_train.checkpoints import Checkpoint
from ttsstream_train.lamb import scheduled_rate
from ttsstream_train.measures import Example, Measures
from ttsstream_train.model.fastpitch import total_loss
from ttsstream_train.ranks import Ranks, join_ranks
from ttsstream_train.report import Report
from ttsstream_train.settings import Settings
from ttsstream_train.start import Parts, build

CLIP_NORM = 1000.0
PATIENCE = 10  # steps in a row that are not finite, before the run ends
Batch = dict[str, Any]


def train(settings: Settings, stop: StopSignal) -> None:
    with join_ranks(settings.device) as ranks:
        trainer = Trainer(build(settings, ranks), ranks, stop)
        try:
            with noticing_lost_peers():
                trainer.run()
        except Exception as error:
            if trainer.report:
                with suppress(StorageError):  # the first error is the one to tell
                    trainer.report.end(trainer.outcome(exit_code(error), str(error)))
            raise


class Trainer:
    def __init__(self, parts: Parts, ranks: Ranks, stop: StopSignal) -> None:
        self.settings, self.model, self.optimizer = parts.settings, parts.model, parts.optimizer
        self.loader, self.validation, self.step = parts.loader, parts.validation, parts.step
        self.finish = DeviceFeatures(self.loader.dataset) if self.settings.device_features else torch.nn.Identity()
        self.ranks, self.stop, self.precision, self.checkpoints = ranks, stop, parts.precision, parts.checkpoints
        self.parallel = DistributedDataParallel(self.model) if ranks.world_size > 1 else None
        self.stopping = False  # what `stop` last said
        self.bad_steps = 0  # in a row
        self.peak_memory = ranks.peak_memory()
        self.report = together(lambda: Report(self.settings, self.loader.dataset, self.step) if ranks.leads else None)

    def run(self) -> None:
        """Train until the last step or a signal, validating and saving whenever that is due."""
        batches = self.endless_batches()
        while not self.is_finished():
            epoch, started = self.loader.epoch, time.perf_counter()
            micro_batches = together(lambda: list(islice(batches, self.settings.accumulation)))
            waited = time.perf_counter() - started
            measures, row = self.train_step(micro_batches)
            if self.report:
                seconds = time.perf_counter() - started
                self.report.step({"step": self.step, "epoch": epoch} | row, measures, seconds, waited)

            if self.bad_steps >= PATIENCE:
                raise self.non_finite_error(f"in the {PATIENCE} steps up to", measures)
            if self.is_finished() or (not self.bad_steps and (self.stopping or self.checkpoint_is_due(epoch))):
                self.validate()
                self.on_rank_0(self.save)
            if self.stopping and not self.is_finished():
                raise InterruptedRunError(f"Stopped by a signal after step {self.step:,}.")

        message = f"Finished after step {self.step:,}."
        self.on_rank_0(lambda report: report.end(self.outcome(DONE, message)))
        self.ranks.say(f"{message} The run is in {self.settings.output}")

    def endless_batches(self) -> Iterator[Batch]:
        while True:
            yield from self.loader  # it moves to the next epoch by itself

    def train_step(self, micro_batches: list[Batch]) -> tuple[Measures, dict[str, float]]:
        """Take one optimizer step, unless it is not finite. Return all ranks' measures, and values for the log."""
        self.step += 1
        settings, measures, kl_weight = self.settings, Measures(), self.kl_weight()
        draw = f"dropout/{settings.seed}/{self.step}/{self.ranks.rank}"
        torch.manual_seed(xxh3_64_intdigest(draw.encode()))  # so a resume needs no state
        if self.step == 1 and not settings.init_from:
            self.start_at_the_mean_spectrum(micro_batches)
        share = self.share_of_a_rank(micro_batches)
        for number, batch in enumerate(map(self.finish, micro_batches), 1):
            with self.parallel.no_sync() if self.parallel and number < len(micro_batches) else nullcontext():
                with self.precision.autocast():
                    losses = (self.parallel or self.model)(batch).losses
                loss = total_loss(losses, kl_weight)
                # DDP averages over ranks. So each utterance counts the same, on any layout and in a short step.
                self.precision.backward((loss * batch["valid"]).sum() / share)
            measures.count(batch, {"loss": loss} | losses)

        overflowed = self.precision.unscale(self.optimizer)
        norm = float(torch.nn.utils.clip_grad_norm_(self.model.parameters(), CLIP_NORM))
        measures = self.agree(measures)
        rate = scheduled_rate(settings.learning_rate, self.step, settings.warmup_steps)
        if not measures.keys:  # even without a gradient, the optimizer would move the weights
            self.ranks.say(f"Step {self.step:,} is skipped: it has only fillers.")
        elif math.isfinite(norm) and not measures.non_finite:
            self.optimizer.step(rate, self.step)
            self.bad_steps = 0
        elif overflowed and not measures.non_finite:
            self.ranks.say(f"Step {self.step:,} is skipped, to lower float16's loss scale.")
        else:
            self.bad_steps += 1
            self.ranks.warn(f"Step {self.step:,} is skipped: it is not finite for {measures.suspects()}.")
        self.model.zero_grad()
        return measures, {"learning_rate": rate, "kl_weight": kl_weight, "gradient_norm": norm}

    @torch.no_grad()
    def start_at_the_mean_spectrum(self, micro_batches: list[Batch]) -> None:
        """Set the output's bias to the mean mel. Layers that must first learn it may come to ignore their input."""
        mels = [
            (batch["mel"][batch["valid"]], batch["output_lengths"][batch["valid"]])
            for batch in map(self.finish, micro_batches)
        ]
        own = [(mel.sum((0, 2)).tolist(), int(frames.sum())) for mel, frames in mels]  # the padding is 0
        sums, frames = zip(*chain(*gather(own)), strict=True)
        self.model.to_mel.bias.copy_(torch.tensor(sums).sum(0) / max(sum(frames), 1))

    def share_of_a_rank(self, micro_batches: list[Batch]) -> float:
        """Return the utterances of a whole step, over the ranks. Under a budget of frames each step has its own."""
        if self.settings.global_batch:
            return self.settings.global_batch / self.ranks.world_size
        counts = gather(sum(int(batch["valid"].sum()) for batch in micro_batches))
        return max(sum(counts), 1) / self.ranks.world_size

    @torch.no_grad()
    def validate(self) -> None:
        """Measure the validation loss. A signal cuts that short, which leaves the grace period to the checkpoint."""
        measures, batches, example = Measures(), iter(self.validation.loader), None
        self.model.eval()
        while not self.stopping and (batch := together(lambda: next(batches, None))):
            batch, own = self.finish(batch), Measures()
            with self.precision.autocast():
                result = self.model(batch)
            own.count(batch, result.losses | {"focus": result.focus})
            measures.add(self.agree(own))
            if self.report and not example:
                example = Example.of(batch, result.alignment, self.model)
        self.model.train()
        if measures.non_finite:
            raise self.non_finite_error("in the validation after", measures)
        if self.stopping:
            return
        if self.validation.is_held_out:
            self.on_rank_0(lambda report: report.validation(self.step, measures))
        self.on_rank_0(lambda report: report.example(self.step, example) if example else None)

    def save(self, report: Report) -> None:
        report.flush()  # first, so that the log never ends before a checkpoint
        checkpoint = Checkpoint(
            step=self.step,
            settings=self.settings.as_record(),
            size=asdict(self.model.size),
            weights={name: tensor.cpu() for name, tensor in self.model.state_dict().items()},
            moments={name: tensor.cpu() for name, tensor in self.optimizer.moments.items()},
            loader=self.loader.state_dict(),
            frontend=self.loader.dataset.frontend.state_dict(),
            scaler=self.precision.state_dict(),
        )
        self.checkpoints.save(self.step, checkpoint.as_state())

    def agree(self, own: Measures) -> Measures:
        """Return the total over all ranks, and learn whether any of them has had a signal."""
        total = Measures()
        for measures, memory in gather((vars(own), self.ranks.peak_memory())):
            total.add(Measures(**measures))
            self.peak_memory = {name: max(peak, memory[name]) for name, peak in self.peak_memory.items()}
        self.stopping = self.stop.requested()
        return total

    def on_rank_0(self, work: Callable[[Report], None]) -> None:
        """Do the work on rank 0. The other ranks wait for it, and share its failure."""
        together(lambda: work(self.report) if self.report else None)

    def is_finished(self) -> bool:
        return self.settings.ends_at(self.step, self.loader.epoch)

    def checkpoint_is_due(self, epoch: int) -> bool:
        """Tell whether to save after the last step, which belonged to `epoch`."""
        epochs, steps = self.settings.epochs_per_checkpoint, self.settings.steps_per_checkpoint
        return (self.loader.epoch > epoch and self.loader.epoch % epochs == 0) or bool(steps and self.step % steps == 0)

    def kl_weight(self) -> float:
        steps = self.settings.kl_loss_warmup_steps
        if steps is None:
            steps = self.settings.kl_loss_warmup * len(self.loader) // self.settings.accumulation
        return min(1.0, self.step / max(steps, 1))

    def outcome(self, code: int, message: str) -> dict[str, Any]:
        position = {"step": self.step, "epoch": self.loader.epoch}
        return {"exit_code": code, "message": message, **position, "peak_memory_bytes": self.peak_memory}

    def non_finite_error(self, when: str, measures: Measures) -> DataError:
        return DataError(
            f"The loss was not finite {when} step {self.step:,}, for {measures.suspects()}. These weights were not "
            "saved. Resume with a lower --learning-rate or with --no-amp, or check those utterances."
        )
