"""The settings of a run. Each field is a flag and an environment variable; None leaves it to the model's preset."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from ttsstream.errors import SettingsError, suggest
from ttsstream.storage.failures import without_secrets
from ttsstream_train.presets import PRESETS

DEVICES = ("auto", "npu", "cuda", "cpu")


def _option(variable: str, meaning: str, *flags: str, metavar: str | None = None, least: int | None = None) -> Any:
    return Option(*flags, envvar=variable, help=meaning, metavar=metavar if least is None else "N", min=least)


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: Annotated[str, _option("DATA_URL", "The dataset: a folder, or a URL such as s3://b/lj.", metavar="URL")]
    output: Annotated[str, _option("OUTPUT_DIR", "The run's folder, which may be a URL too.", metavar="URL")]
    mix: Annotated[
        list[str] | None,
        _option("MIX_URLS", "A further dataset. Repeatable. Each, and --data, may be NAME=URL.", metavar="URL"),
    ] = None
    data_version: Annotated[
        str | None,
        _option(
            "DATA_VERSION",
            "Train on this version of the data, or on the latest. A run that has a checkpoint of another version keeps "
            "its optimizer and its step, and starts its epoch afresh. Default: the checkpoint's, or else the latest.",
            metavar="HASH|latest",
        ),
    ] = None
    model: Annotated[
        str, _option("MODEL", "full (48 million parameters), small (2 million) or tiny (0.2 million).", metavar="NAME")
    ] = "full"
    energy: Annotated[bool, _option("ENERGY", "Predict energy as well as pitch.")] = True
    resume: Annotated[bool, _option("RESUME", "Go on from the folder's newest checkpoint, or refuse to.")] = True
    init_from: Annotated[str | None, _option("INIT_FROM", "Fine-tune this checkpoint or run.", metavar="URL")] = None

    device: Annotated[
        str, _option("DEVICE_TYPE", "Insist on npu, cuda or cpu. auto takes the first that works.", metavar="KIND")
    ] = "auto"
    processes: Annotated[int | None, _option("NUM_GPUS", "Start this many ranks with torchrun.", least=1)] = None
    batch_size: Annotated[
        int | None,
        _option(
            "BATCH_SIZE", "Utterances per rank and micro-step. Default: up to 32 for the full model, else 4.", least=1
        ),
    ] = None
    max_frames: Annotated[
        int | None,
        _option(
            "MAX_FRAMES", "Fill each batch up to this many padded mel frames, in place of a global batch.", least=1
        ),
    ] = None
    accumulation: Annotated[int | None, _option("GRAD_ACCUMULATION", "Micro-steps per step.", least=1)] = None
    global_batch: Annotated[
        int | None, _option("GLOBAL_BATCH", "Utterances per step, in all. Default: 256 for the full model.", least=1)
    ] = None

    epochs: Annotated[
        int | None, _option("EPOCHS", "Stop after so many. Default without --steps: 1,000; 100 for tiny.", least=1)
    ] = None
    steps: Annotated[int | None, _option("STEPS", "Stop after so many, if that comes first.", least=1)] = None
    learning_rate: Annotated[
        float, _option("LEARNING_RATE", "LAMB's rate is this over the step's square root.", metavar="X")
    ] = 0.1
    warmup_steps: Annotated[
        int | None,
        _option(
            "WARMUP_STEPS", "Steps of the rate's linear rise. Default: 1,000; 300 for small; 20 for tiny.", least=0
        ),
    ] = None
    kl_loss_warmup: Annotated[
        int, _option("KL_LOSS_WARMUP", "Epochs over which the binarization loss's weight rises to 1.", least=0)
    ] = 100
    kl_loss_warmup_steps: Annotated[int | None, _option("KL_LOSS_WARMUP_STEPS", "Or in steps.", least=0)] = None
    amp: Annotated[
        bool | None, _option("AMP", "Use bfloat16, or where there is none scaled float16. Default: on accelerators.")
    ] = None
    compile: Annotated[
        bool, _option("COMPILE", "torch.compile the encoder and the decoder. It goes well with shapes.max_shapes.")
    ] = False
    seed: Annotated[int, _option("SEED", "For the weights, the batches and dropout.", least=0)] = 0

    epochs_per_checkpoint: Annotated[
        int, _option("EPOCHS_PER_CHECKPOINT", "Validate and save this often, and at the end.", least=1)
    ] = 10
    steps_per_checkpoint: Annotated[
        int | None, _option("STEPS_PER_CHECKPOINT", "Also every so many steps.", least=1)
    ] = None
    keep_checkpoints: Annotated[int, _option("KEEP_CHECKPOINTS", "Delete all but this many.", least=2)] = 5
    log_file: Annotated[str | None, _option("LOG_FILE", "Default: log.jsonl in the folder.", metavar="URL")] = None
    tensorboard: Annotated[
        bool | None, _option("TENSORBOARD", "Write TensorBoard's events. Default: if that extra is installed.")
    ] = None

    device_features: Annotated[
        bool | None, _option("DEVICE_FEATURES", "Make the features on the device. Default: on accelerators.")
    ] = None
    workers: Annotated[
        int | None,
        _option(
            "NUM_WORKERS",
            "Loader processes per rank. Default: 2; 0 for device features from a folder, unaugmented.",
            least=0,
        ),
    ] = None
    cache_dir: Annotated[str | None, _option("CACHE_DIR", "Keep samples on this local disk.", metavar="DIR")] = None
    cache_gb: Annotated[int, _option("CACHE_GB", "The cache's largest size.", least=1)] = 10
    assignments: Annotated[
        list[str] | None,
        _option(
            "RECIPE_OVERRIDES",
            "Change a recipe key, sampling.* or shapes.*. Repeatable; the variable takes several, apart by spaces.",
            "--set",
            metavar="KEY=VALUE",
        ),
    ] = None
    phone: Annotated[bool | None, _option("PHONE", "Use ARPAbet, or letters. Default: the recipe's.")] = None
    sampling_rate: Annotated[int | None, _option("SAMPLING_RATE", "Insist on this sample rate.", least=1)] = None
    append_spaces: Annotated[bool | None, _option("APPEND_SPACES", "Put a space at both ends of each text.")] = None

    def __post_init__(self) -> None:
        if self.model not in PRESETS:
            raise SettingsError(f"--model {self.model}: there is no such model. {suggest(self.model, PRESETS)}")
        if not 0 < self.learning_rate < math.inf:
            raise SettingsError(f"--learning-rate {self.learning_rate}: give a number above 0, such as 0.1.")
        if self.device not in DEVICES:
            raise SettingsError(f"--device {self.device}: there is no such kind. {suggest(self.device, DEVICES)}")
        if self.max_frames and self.global_batch:
            raise SettingsError("--max-frames fills each batch to a budget, so leave --global-batch out.")

    def resolve(self, world_size: int, warn: Callable[[str], None]) -> "ResolvedSettings":
        """Fill in what was left to the preset, and share the global batch among the ranks."""
        warmup_steps = PRESETS[self.model].warmup_steps if self.warmup_steps is None else self.warmup_steps
        found: dict[str, Any] = {"epochs": self._last_epoch, "warmup_steps": warmup_steps, "world_size": world_size}
        found |= {"accumulation": self.accumulation or 1} if self.max_frames else self._batch(world_size, warn)
        return ResolvedSettings(**vars(self) | found)

    def _batch(self, world_size: int, warn: Callable[[str], None]) -> dict[str, int]:
        """Return the batch size and the accumulation that come nearest to the wanted global batch."""
        preset = PRESETS[self.model]
        wanted, size = self.global_batch or preset.global_batch, self.batch_size or preset.batch_size
        accumulation = self.accumulation or 1
        if wanted:
            share = wanted / world_size  # of a rank
            if self.batch_size:
                accumulation = self.accumulation or max(1, round(share / size))
            else:
                fewest = math.ceil(share / size)
                exact = (count for count in range(fewest, 2 * fewest + 1) if share % count == 0)
                accumulation = self.accumulation or next(exact, fewest)
                size = max(1, round(share / accumulation))
        reached = size * world_size * accumulation
        if wanted and reached != wanted:
            warn(
                f"The global batch is {reached} (batch size {size} x {world_size} ranks x accumulation "
                f"{accumulation}), not {wanted}. Choose factors that make {wanted}, or pass --global-batch {reached}."
            )
        return {"batch_size": size, "accumulation": accumulation, "global_batch": reached}

    def ends_at(self, step: int, epoch: int) -> bool:
        """Whether the run is over once that many steps and whole epochs are done."""
        return step >= (self.steps or math.inf) or epoch >= (self._last_epoch or math.inf)

    @property
    def _last_epoch(self) -> int | None:
        return self.epochs if self.epochs or self.steps else PRESETS[self.model].epochs


@dataclass(frozen=True, kw_only=True)
class ResolvedSettings(Settings):
    """The settings with the preset's defaults and the number of ranks filled in."""

    accumulation: int
    warmup_steps: int
    world_size: int

    def as_record(self) -> dict[str, Any]:
        """Return plain data for the run's folder, without any password that a URL holds."""
        values = vars(self) | {"mix": self.mix and list(map(without_secrets, self.mix))}
        return {name: without_secrets(value) if isinstance(value, str) else value for name, value in values.items()}
