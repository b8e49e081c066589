"""Builds a run's parts: afresh, from given weights, or from its newest checkpoint."""

import resource
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from fsspec.utils import get_protocol

from ttsstream import Checkpoints, Frontend, SettingsError, StateError, Storage, TTSDataset, TTSLoader
from ttsstream.cli.console import urls_in
from ttsstream.cli.plan_flags import take_groups
from ttsstream.errors import MissingFileError
from ttsstream.recipe.load import parse_assignments
from ttsstream.runs.ranks import gather, together
from ttsstream.storage.store import Store
from ttsstream_train.checkpoints import Checkpoint, load_given, new_model
from ttsstream_train.devices import Precision
from ttsstream_train.lamb import Lamb
from ttsstream_train.model.fastpitch import FastPitch
from ttsstream_train.presets import PRESETS
from ttsstream_train.ranks import Ranks
from ttsstream_train.settings import ResolvedSettings, Settings

# The model standardizes f0 and energy itself, so that it trains on any recipe.
CONTOURS = {"f0.scale": "log", "f0.distance_transform": False, "speakers.f0_stats": "log", "energy.standardize": False}
NO_VALIDATION = "The val split is empty, so there is no validation loss. Convert the corpus with --val for one."
LATEST = "latest"
WORKERS = 2
OPEN_FILES = 65_536


@dataclass(frozen=True)
class Validation:
    """The val split. Without one, a training utterance stands in for the pictures, and no loss is reported."""

    loader: TTSLoader
    is_held_out: bool


@dataclass(frozen=True)
class Parts:
    """All that the loop trains with, and the number of steps that are done."""

    settings: ResolvedSettings
    model: FastPitch
    optimizer: Lamb
    precision: Precision
    loader: TTSLoader
    validation: Validation
    checkpoints: Checkpoints
    step: int


def build(given: Settings, ranks: Ranks) -> Parts:
    """Return the model, the optimizer and the loaders, restored from a checkpoint if there is one."""
    settings = given.resolve(ranks.world_size, ranks.warn)
    accelerated = ranks.device.type != "cpu"
    amp, on_device = (accelerated if flag is None else flag for flag in (given.amp, given.device_features))
    settings = replace(settings, device=ranks.device.type, amp=amp, device_features=on_device)
    _allow_more_open_files()
    checkpoints = Checkpoints(settings.output, keep=settings.keep_checkpoints)
    resumed, saved = _find_checkpoint(settings, checkpoints)
    frontend = Frontend.from_state_dict(saved.frontend) if saved else None
    loader, validation = _open_loaders(settings, ranks, frontend, saved if resumed else None)
    settings = replace(settings, workers=loader.num_workers)

    torch.manual_seed(settings.seed)
    frontend, size = loader.dataset.frontend, PRESETS[settings.model].size
    _check_recipe(frontend, settings)
    model = saved.model(frontend) if saved else new_model(size, frontend, energy=settings.energy)
    optimizer = Lamb(model.to(ranks.device).named_parameters())
    precision = Precision(ranks.device, amp, saved.scaler if saved and resumed else None)
    if settings.compile:
        for part in (model.encoder, model.decoder):  # only `forward`, so that the weights keep their names
            part.forward = torch.compile(part.forward)  # type: ignore[method-assign]
    if not (saved and resumed):
        return Parts(settings, model, optimizer, precision, loader, validation, checkpoints, step=0)
    optimizer.restore(saved.moments)
    ranks.say(f"Resuming after step {saved.step:,}, in epoch {loader.epoch}")
    now = settings.as_record()
    changes = [f"{key} from {was} to {now[key]}" for key, was in saved.settings.items() if now.get(key, was) != was]
    if changes:
        ranks.warn(f"These settings changed since the checkpoint: {'; '.join(changes)}.")
    return Parts(settings, model, optimizer, precision, loader, validation, checkpoints, saved.step)


def _check_recipe(frontend: Frontend, settings: Settings) -> None:
    """Refuse a dataset that lacks what the model learns from, as a vocoder's or F5's does."""
    recipe = frontend.recipe
    if recipe.text.symbols == "none":
        raise SettingsError(
            "The dataset's text.symbols is none. Pass --set text.symbols=corpus, or convert it again with its text."
        )
    if recipe.segment.samples:
        raise SettingsError(
            "The recipe cuts segments, and FastPitch aligns whole clips. Pass --set segment.samples=null."
        )
    if settings.energy and recipe.energy.kind == "none":
        raise SettingsError("The dataset's energy.kind is none. Pass --no-energy, or --set energy.kind=norm.")


def _allow_more_open_files() -> None:
    """Connections and shared batches take one each, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        if 0 <= soft < OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, OPEN_FILES) if hard >= 0 else OPEN_FILES, hard))


def _find_checkpoint(settings: Settings, checkpoints: Checkpoints) -> tuple[bool, Checkpoint | None]:
    """Return whether the run resumes, and what it starts from. A fine-tuning that has saved resumes too."""
    newest = checkpoints.load()
    resumed, origin = newest is not None, settings.output
    if resumed and not settings.resume:
        raise SettingsError(f"{origin} has checkpoints. Leave --no-resume out to go on, or choose another --output.")
    if newest is not None:
        saved = Checkpoint.from_state(newest, origin)
    elif settings.init_from:
        saved, origin = load_given(settings.init_from), settings.init_from
    else:
        return False, None
    model, energy = saved.settings["model"], saved.settings["energy"]
    if (model, energy) != (settings.model, settings.energy):
        flags = f"--model {model} --{'' if energy else 'no-'}energy"
        raise SettingsError(f"{origin} was trained with {flags}. Pass those too, or start another run.")
    return resumed, saved


def _open_loaders(
    settings: ResolvedSettings, ranks: Ranks, frontend: Frontend | None, resumed: Checkpoint | None
) -> tuple[TTSLoader, Validation]:
    """Return the training loader at the `resumed` place, and the validation. All ranks get the same version."""
    loaders, state = _LoaderFactory(settings, ranks, frontend), resumed.loader if resumed else None
    if resumed and settings.data_version and _has_other_urls(resumed, settings):
        # They name the same dataset only if it has the run's version too.
        together(lambda: loaders.training(resumed.loader["version"], resumed.loader))
    wanted = settings.data_version or (state["version"] if state else LATEST)
    loader = together(lambda: loaders.training(None if wanted == LATEST else wanted, state))
    if settings.sampling_rate not in (None, rate := loader.dataset.frontend.recipe.audio.sample_rate):
        raise SettingsError(
            f"--sampling-rate is {settings.sampling_rate}, but audio.sample_rate was fixed at {rate} when the dataset "
            f"was converted. Convert it with a recipe for that rate, or resample with --set audio.sample_rate=."
        )
    version = gather(loader.dataset.version)[0]  # a new one may have been published while the ranks started
    loader = together(lambda: loader if loader.dataset.version == version else loaders.training(version, state))
    if state and state["version"] != version:
        ranks.say(f"Moving from version {state['version']} of the data to {version}, and starting the epoch afresh")
    return loader, together(lambda: loaders.validation(version, loader.dataset.frontend))


def _has_other_urls(resumed: Checkpoint, settings: ResolvedSettings) -> bool:
    now = settings.as_record()
    return any((resumed.settings.get(name) or None) != (now[name] or None) for name in ("data", "mix"))


class _LoaderFactory:
    """Makes a run's loaders from the options that they share."""

    def __init__(self, settings: ResolvedSettings, ranks: Ranks, frontend: Frontend | None) -> None:
        self._settings, self._ranks, self._overrides = settings, ranks, _overrides(settings)
        urls, groups = [settings.data, *(settings.mix or ())], take_groups(self._overrides)
        self._is_local = all(get_protocol(url) in ("file", "local") for url in urls)
        self._dataset = partial(
            TTSDataset,
            urls_in(urls),
            batch_size=settings.batch_size,
            max_frames=settings.max_frames,
            seed=settings.seed,
            overrides=self._overrides,
            frontend=frontend,
            **groups,
            features="device" if settings.device_features else "host",
            storage=Storage(cache_dir=settings.cache_dir, cache_bytes=settings.cache_gb * 10**9),
        )

    def training(self, version: str | None, state: Mapping[str, Any] | None) -> TTSLoader:
        try:
            data = self._dataset(version=version, accumulation=self._settings.accumulation)
            loader = self._loader(data, persistent=True)
            if state:
                loader.load_state_dict(state, keep_version=False)  # only --data-version opens another version
            return loader
        except (StateError, MissingFileError) as error:
            if not state or version != state["version"]:
                raise
            run = Store(self._settings.output).url  # without any password
            may_be_pruned = isinstance(error, MissingFileError) and not self._settings.data_version
            hint = " If its version was pruned, move on with --data-version latest." if may_be_pruned else ""
            raise SettingsError(
                f"The run in {run} cannot go on with this data. {str(error).rpartition('. ')[0]}. Use its "
                f"own --data, --seed and --set, or fine-tune it with --init-from {shlex.quote(run)} in "
                f"another --output.{hint}"
            ) from None

    def validation(self, version: str, frontend: Frontend) -> Validation:
        held_out = partial(self._dataset, version=version, frontend=frontend, shuffle=False, sampling=None)
        plain: dict[str, Any] = self._overrides | {"augment.changes": [], "mel.noise": 0, "select.skip_steps": None}
        try:
            held_out(split="val", overrides=plain, batch_size=1, max_frames=None, shapes=None)
        except SettingsError:  # in batches of one, only an empty split is refused
            self._ranks.warn(NO_VALIDATION)
            return Validation(self._loader(held_out(overrides=plain | {"select.limit": 1})), is_held_out=False)
        return Validation(self._loader(held_out(split="val", overrides=plain)), is_held_out=True)

    def _loader(self, data: TTSDataset, persistent: bool = False) -> TTSLoader:
        workers = self._settings.workers
        if workers is None:  # a thread makes raw batches, unless Praat or a store's client would slow the trainer
            is_light = self._settings.device_features and self._is_local and not data.frontend.recipe.augment.changes
            workers = 0 if is_light else WORKERS
        options: dict[str, Any] = {"persistent_workers": persistent} if workers else {}
        if workers and sys.platform == "linux":  # only forked workers outlive the SIGTERM of Slurm's scancel
            options["multiprocessing_context"] = "fork"
        return TTSLoader(data, num_workers=workers, device=self._ranks.device, **options)


def _overrides(settings: Settings) -> dict[str, Any]:
    given = parse_assignments(settings.assignments or ())
    if keys := CONTOURS.keys() & given.keys():
        raise SettingsError(f"--set {min(keys)}: the trainer scales f0 and energy itself. Leave that key out.")
    if given.get("batch.fields"):
        raise SettingsError("--set batch.fields: the trainer chooses its batch's fields itself. Leave that key out.")
    named: dict[str, Any] = {"batch.fields": None}
    if settings.phone is not None:
        named["text.phonemes"] = "arpabet" if settings.phone else "none"
    if settings.append_spaces is not None:
        named["text.prepend_space"] = named["text.append_space"] = settings.append_spaces
    return CONTOURS | named | given
