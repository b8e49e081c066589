"""The settings of a run. Each field is a flag and an environment variable; None leaves it to the model's preset."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from ttsstream.errors import SettingsError, counted, suggest
from ttsstream.storage.failures import without_secrets
from ttsstream_train.presets import PRESETS

DEVICES = ("auto", "npu", "cuda", "cpu")

# The groups of `--help`.
DATA = "Data and output"
MODEL = "Model"
LENGTH = "Length of the run"
BATCHES = "Batch size"
OPTIMIZER = "Optimization"
HARDWARE = "Devices and speed"
SAVING = "Checkpoints and logs"
LOADING = "Data loading"
RECIPE = "Recipe"


def _option(
    group: str, variable: str, meaning: str, *flags: str, metavar: str | None = None, least: int | None = None
) -> Any:
    if least is not None:
        metavar = "N"
    return Option(*flags, envvar=variable, help=meaning, metavar=metavar, min=least, rich_help_panel=group)


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: Annotated[
        str,
        _option(
            DATA, "DATA_URL", "Train on this dataset. Give a folder, or a URL such as s3://bucket/name.", metavar="URL"
        ),
    ]
    output: Annotated[
        str,
        _option(
            DATA,
            "OUTPUT_DIR",
            "Save the run's checkpoints and logs in this folder, which can also be a URL.",
            metavar="URL",
        ),
    ]
    mix: Annotated[
        list[str] | None,
        _option(
            DATA,
            "MIX_URLS",
            "Mix another dataset into the training data. You can repeat this option. To name the datasets, write "
            "--data and each --mix as NAME=URL.",
            metavar="URL",
        ),
    ] = None
    data_version: Annotated[
        str | None,
        _option(
            DATA,
            "DATA_VERSION",
            "Train on this version of the dataset, or on the latest version. By default a resumed run stays on "
            "the version of its checkpoint, and a new run takes the latest. A run that moves to another version "
            "keeps its optimizer state and its step count, and starts its epoch again.",
            metavar="HASH|latest",
        ),
    ] = None

    model: Annotated[
        str,
        _option(
            MODEL,
            "MODEL",
            "Choose the size of the model: full (48 million parameters), small (2 million) or tiny (0.2 million).",
            metavar="NAME",
        ),
    ] = "full"
    energy: Annotated[bool, _option(MODEL, "ENERGY", "Make the model predict energy as well as pitch.")] = True
    init_from: Annotated[
        str | None,
        _option(
            MODEL,
            "INIT_FROM",
            "Fine-tune an existing model. Give a checkpoint, or the folder of another run.",
            metavar="URL",
        ),
    ] = None

    epochs: Annotated[
        int | None,
        _option(
            LENGTH,
            "EPOCHS",
            "Stop after N epochs. If you give neither --epochs nor --steps, the run has 1,000 epochs, or 100 for "
            "the tiny model.",
            least=1,
        ),
    ] = None
    steps: Annotated[
        int | None,
        _option(
            LENGTH,
            "STEPS",
            "Stop after N optimizer steps. If you also give --epochs, the run stops at whichever comes first.",
            least=1,
        ),
    ] = None

    global_batch: Annotated[
        int | None,
        _option(
            BATCHES,
            "GLOBAL_BATCH",
            "Train on N utterances in each optimizer step, counted over all ranks and micro-steps. The default "
            "for the full model is 256.",
            least=1,
        ),
    ] = None
    batch_size: Annotated[
        int | None,
        _option(
            BATCHES,
            "BATCH_SIZE",
            "Put N utterances into each batch. A batch is what one rank gets in one micro-step. The default is up "
            "to 32 for the full model, and 4 for the other models.",
            least=1,
        ),
    ] = None
    max_frames: Annotated[
        int | None,
        _option(
            BATCHES,
            "MAX_FRAMES",
            "Fill each batch with up to N mel frames, padding included. You cannot combine this option with "
            "--global-batch.",
            least=1,
        ),
    ] = None
    accumulation: Annotated[
        int | None,
        _option(
            BATCHES,
            "GRAD_ACCUMULATION",
            "Accumulate the gradients of N batches on each rank for one optimizer step. By default N is chosen to "
            "reach the global batch, or is 1 if there is no global batch to reach.",
            least=1,
        ),
    ] = None

    learning_rate: Annotated[
        float,
        _option(
            OPTIMIZER,
            "LEARNING_RATE",
            "Set the base learning rate of the LAMB optimizer. After the warm-up, the rate is X divided by the "
            "square root of the step number.",
            metavar="X",
        ),
    ] = 0.1
    warmup_steps: Annotated[
        int | None,
        _option(
            OPTIMIZER,
            "WARMUP_STEPS",
            "Raise the learning rate linearly during the first N steps. The default is 1,000 for the full model, "
            "300 for the small model and 20 for the tiny model.",
            least=0,
        ),
    ] = None
    kl_loss_warmup: Annotated[
        int,
        _option(
            OPTIMIZER,
            "KL_LOSS_WARMUP",
            "Raise the weight of the alignment's binarization loss to 1 over N epochs.",
            least=0,
        ),
    ] = 100
    kl_loss_warmup_steps: Annotated[
        int | None,
        _option(
            OPTIMIZER,
            "KL_LOSS_WARMUP_STEPS",
            "Raise the weight of the binarization loss to 1 over N steps. This option replaces --kl-loss-warmup.",
            least=0,
        ),
    ] = None
    seed: Annotated[
        int,
        _option(OPTIMIZER, "SEED", "Use this random seed for the initial weights, the batches and dropout.", least=0),
    ] = 0

    device: Annotated[
        str,
        _option(
            HARDWARE,
            "DEVICE_TYPE",
            "Train on this kind of device: npu, cuda or cpu. The run fails if the node has no such device. auto "
            "takes the first of the three kinds that works.",
            metavar="KIND",
        ),
    ] = "auto"
    processes: Annotated[
        int | None,
        _option(HARDWARE, "NUM_GPUS", "Start N ranks on this node with torchrun, one for each device.", least=1),
    ] = None
    amp: Annotated[
        bool | None,
        _option(
            HARDWARE,
            "AMP",
            "Train with mixed precision. The trainer uses bfloat16, or float16 with loss scaling on a device "
            "without bfloat16. By default this is on for accelerators and off for the CPU.",
        ),
    ] = None
    compile: Annotated[
        bool,
        _option(
            HARDWARE,
            "COMPILE",
            "Compile the encoder and the decoder with torch.compile. This works best if you also limit the number "
            "of batch shapes with --set shapes.max_shapes=N.",
        ),
    ] = False

    resume: Annotated[
        bool,
        _option(
            SAVING,
            "RESUME",
            "Continue from the newest checkpoint in --output. With --no-resume, the command stops with an error "
            "if that folder has a checkpoint.",
        ),
    ] = True
    epochs_per_checkpoint: Annotated[
        int,
        _option(
            SAVING,
            "EPOCHS_PER_CHECKPOINT",
            "Validate and save a checkpoint every N epochs, and at the end of the run.",
            least=1,
        ),
    ] = 10
    steps_per_checkpoint: Annotated[
        int | None,
        _option(SAVING, "STEPS_PER_CHECKPOINT", "Also validate and save a checkpoint every N steps.", least=1),
    ] = None
    keep_checkpoints: Annotated[
        int,
        _option(
            SAVING,
            "KEEP_CHECKPOINTS",
            "Keep the newest N checkpoints, and delete the older ones. N must be at least 2.",
            least=2,
        ),
    ] = 5
    log_file: Annotated[
        str | None,
        _option(
            SAVING,
            "LOG_FILE",
            "Write the training log to this file. The default is log.jsonl in --output.",
            metavar="URL",
        ),
    ] = None
    tensorboard: Annotated[
        bool | None,
        _option(
            SAVING,
            "TENSORBOARD",
            "Write event files for TensorBoard. By default this is on if the extra `tensorboard` is installed.",
        ),
    ] = None

    device_features: Annotated[
        bool | None,
        _option(
            LOADING,
            "DEVICE_FEATURES",
            "Compute the mel and the other features on the training device, and not in the loader's workers. By "
            "default this is on for accelerators and off for the CPU.",
        ),
    ] = None
    workers: Annotated[
        int | None,
        _option(
            LOADING,
            "NUM_WORKERS",
            "Load the data with N worker processes for each rank. The default is 2. It is 0 if the run uses "
            "device features, reads a local folder and has no augmentation.",
            least=0,
        ),
    ] = None
    cache_dir: Annotated[
        str | None,
        _option(
            LOADING,
            "CACHE_DIR",
            "Cache the samples in this folder on a local disk, so that later epochs need not download them again.",
            metavar="DIR",
        ),
    ] = None
    cache_gb: Annotated[int, _option(LOADING, "CACHE_GB", "Limit the cache to N gigabytes.", least=1)] = 10

    assignments: Annotated[
        list[str] | None,
        _option(
            RECIPE,
            "RECIPE_OVERRIDES",
            "Change one key of the recipe, or a field of Sampling or Shapes such as sampling.by or "
            "shapes.max_shapes. You can repeat this option. In the variable, separate the changes with spaces.",
            "--set",
            metavar="KEY=VALUE",
        ),
    ] = None
    phone: Annotated[
        bool | None,
        _option(
            RECIPE, "PHONE", "Train on ARPAbet phonemes, or with --no-phone on letters. By default the recipe decides."
        ),
    ] = None
    sampling_rate: Annotated[
        int | None,
        _option(
            RECIPE,
            "SAMPLING_RATE",
            "Stop with an error unless the recipe's sample rate is N Hz. This option does not resample the audio.",
            least=1,
        ),
    ] = None
    append_spaces: Annotated[
        bool | None,
        _option(RECIPE, "APPEND_SPACES", "Add a space at both ends of each text. By default the recipe decides."),
    ] = None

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
                f"The global batch is {reached} (batch size {size} x {counted(world_size, 'rank')} x accumulation "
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
