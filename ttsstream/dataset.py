"""TTSDataset: an IterableDataset of whole batches."""

import os
from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa
from torch.utils.data import IterableDataset

from ttsstream.audio.user_code import Hooks, Tokenizer, UserCode
from ttsstream.data.mix import rows_of
from ttsstream.data.open import Storages, Urls, open_dataset
from ttsstream.data.view import View
from ttsstream.errors import SettingsError, suggest
from ttsstream.features.utterance import Utterance
from ttsstream.format.records import Index
from ttsstream.frontend.frontend import Frontend
from ttsstream.layouts.layout import plain
from ttsstream.layouts.registry import LayoutChoice
from ttsstream.loading.iteration import Iteration
from ttsstream.loading.packing import Packing
from ttsstream.loading.reader import Arguments, Reader
from ttsstream.loading.stream import POLICIES
from ttsstream.loading.trainers import rank_and_world_size
from ttsstream.plan.options import PlanOptions, Sampling, Shape, Shapes, is_shuffled, whole_number
from ttsstream.recipe.load import dotted

PLACES = ("host", "device")  # where the features are made
# Each view's catalog and whole index, once asked for. In the TTSDataset, every spawned worker would get a copy.
_tables_by_view: WeakKeyDictionary[View, tuple[pa.Table, Index]] = WeakKeyDictionary()


class TTSDataset(IterableDataset[Any]):
    """Streams padded batches from a dataset that `ttsstream-shard` wrote.

    An epoch holds each selected utterance once, over all ranks and workers, and every rank gets `len()` batches. Give
    it to a `TTSLoader`, or to a DataLoader with `batch_size=None`. `Batch` describes what comes.

    Args:
        url: The dataset's folder, or its URL, such as "s3://bucket/name". A list mixes several, and a dict from
            names to URLs also keeps their speakers and corpora apart.
        version: 16 characters, as `ttsstream info` shows them, and joined by + for a mix. By default the latest.
        split: "train", "val", "test" or "all".
        batch_size: Utterances, or packs, for each rank and micro-step. Give this, `max_frames`, or both as caps.
        max_frames: Mel frames for each rank and micro-step, with the padding. A frame is `mel.hop_length` samples.
            With `batch.length_of` it counts that instead, such as tokens.
        accumulation: Micro-steps in an optimizer step. Those of a step have like lengths.
        seed: Keys the order and every random draw, with the epoch. Give all ranks the same.
        shuffle: By default only the train split is. Else buckets come from the longest down, each in the list's order.
        drop_last: Leave out enough utterances, of all lengths and others in each epoch, for every step to be whole.
        rank: By default from torch.distributed, even if that starts later; else from torchrun's environment; else 0.
        world_size: Likewise; else 1. Where several processes share a batch, give both, for the data-parallel group.
        config: A preset such as "hifigan", or a recipe's YAML file, in place of the recipe that the dataset has.
            The dataset's filters on speakers, keys, corpora, languages, emotions and numeric columns still apply.
        overrides: Recipe keys to change on top, such as {"select.max_seconds": 10, "batch.fields": ["text", "mel"]}.
        layout: The form of a batch: "radmmm" (a `Batch`), "fastpitch", "nemo", "hifigan", "vocos", "vits",
            "matcha", "f5", or any function of a `Batch`.
        frontend: An earlier dataset's or a model's, whose ids and scalings are kept.
        tokenizer: Your own text path: a callable from text to integer ids, or an object with RAD-MMM's
            `encode_text(text, language=, is_phonemized=)`. It gets the text as written, adds its own spaces, BOS and
            EOS, and runs as `Hooks` do. Token filters and `frontend` know only our own tokens.
        hooks: Your own transforms and features.
        features: Where the mel, energy and prior are made: "host", or "device" for raw batches and `DeviceFeatures`.
        on_error: What a damaged or missing sample does: "raise", or "skip" to log it and go on.
        sampling: Weights, epochs of a fixed length, and the buckets' width.
        shapes: Extra padding, for accelerators that pay for each new shape.
        packing: Fills rows of a fixed length with the sequences that your function builds, for language models.
        storage: Credentials, retries, read-ahead and the cache. A mix may have a list, with one for each dataset.

    Raises:
        SettingsError: An argument or a recipe key is wrong, the selection is empty, an utterance fits no batch,
            two voices would be one speaker, or the recipe needs audio that the conversion has resampled away.
        StorageError: There is no dataset at `url`, the credentials are refused, or the store stays down.
        DataError: The manifest or a table is damaged, or, while iterating, a sample.

    Example:
        >>> data = TTSDataset("data/multi", batch_size=8, overrides={"select.max_seconds": 10})
        >>> batch = next(iter(data))
        >>> batch["mel"].shape[:2]
        torch.Size([8, 80])
    """

    def __init__(
        self,
        url: Urls,
        *,
        version: str | None = None,
        split: str = "train",
        batch_size: int | None = None,
        max_frames: int | None = None,
        accumulation: int = 1,
        seed: int = 0,
        shuffle: bool | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        config: str | os.PathLike[str] | None = None,
        overrides: Mapping[str, Any] | None = None,
        layout: LayoutChoice = "radmmm",
        frontend: Frontend | None = None,
        tokenizer: Tokenizer | None = None,
        hooks: Hooks | None = None,
        features: str = "host",
        on_error: str = "raise",
        sampling: Sampling | None = None,
        shapes: Shapes | None = None,
        packing: Packing | None = None,
        storage: Storages = None,
    ) -> None:
        groups = (frontend, Frontend), (hooks, Hooks), (sampling, Sampling), (shapes, Shapes), (packing, Packing)
        for group, kind in groups:
            if not isinstance(group, kind | None):
                raise SettingsError(
                    f"{kind.__name__.lower()} is a {type(group).__name__}. Give a {kind.__name__}(...)."
                )
        for name, value, choices in ("features", features, PLACES), ("on_error", on_error, POLICIES):
            if value not in choices:
                raise SettingsError(f"{name} is {value!r}. {suggest(str(value), choices)}")
        if features == "device" and hooks and hooks.mel is not None:
            raise SettingsError(
                'Hooks.mel runs in the loader, which makes no mel under features="device". '
                'Change the mel that DeviceFeatures returns, or use features="host".'
            )
        if packing and (features == "device" or not (layout == "radmmm" or callable(layout))):
            raise SettingsError(
                'Packs hold what Packing.build returns, so they go with neither features="device" nor a trainer\'s '
                "layout. Leave those out, or give a function of the packed batch as the layout."
            )
        arguments = Arguments(
            split=split,
            config=config,
            overrides=dotted(overrides or {}),
            layout=layout,
            earlier=frontend,
            user=UserCode(tokenizer, hooks),
            packing=packing,
            raw=features == "device",
            on_error=on_error,
            pins_version=version is not None,
            rank=rank,
            world_size=world_size,
        )
        rank, world_size = rank_and_world_size(rank, world_size)
        options = PlanOptions(
            batch_size=batch_size,
            max_frames=max_frames,
            accumulation=accumulation,
            world_size=world_size,
            seed=seed,
            shuffle=is_shuffled(split, shuffle),
            drop_last=bool(drop_last),
            sampling=sampling or Sampling(),
            shapes=shapes or Shapes(),
            pack_length=packing.length if packing else None,
            pack_extra=packing.extra if packing else 0,
        )
        self.reader = Reader(open_dataset(url, storage, version), arguments, options, rank)

    def __repr__(self) -> str:
        reader, options = self.reader, self.reader.plan.options
        facts = {"version": self.version, "split": reader.arguments.split, "utterances": self.num_utterances}
        facts |= {name: size for name in ("batch_size", "max_frames") if (size := getattr(options, name))}
        facts |= {"batches": len(self), "rank": reader.rank, "world_size": options.world_size}
        return f"TTSDataset({reader.view.mix.url!r}, {', '.join(f'{name}={fact!r}' for name, fact in facts.items())})"

    @property
    def frontend(self) -> Frontend:
        """The text path, the id tables and the scalings, to be saved with the model."""
        return self.reader.frontend

    @property
    def speaker_ids(self) -> dict[str, int]:
        """Each speaker's id, for all splits and before any filter."""
        return dict(self.frontend.speaker_ids)

    @property
    def accent_ids(self) -> dict[str, int]:
        """Each language's id, for all splits and before any filter."""
        return dict(self.frontend.accent_ids)

    @property
    def version(self) -> str:
        """The version that is being read. Loading a state moves to the one that it was saved on."""
        return self.reader.view.mix.version

    @property
    def num_utterances(self) -> int:
        """The selected utterances, over all ranks."""
        return len(self.reader.plan.population.index)

    @property
    def batch_shapes(self) -> tuple[Shape, ...]:
        """Every (utterances, frames, tokens) that a batch can have under `Shapes.max_shapes`; else nothing.

        With `batch.length_of`, the frames are the weighted sum of what its terms are padded to.
        """
        return self.reader.plan.shapes

    @property
    def catalog(self) -> pa.Table:
        """The selected utterances of all ranks, as a PyArrow table in the order of `idx`. No audio is read.

        Its columns are `idx`, `key`, `audio` (the path as listed), `text`, `cleaned`, `split`, `corpus`, `speaker`,
        `emotion`, `language`, `seconds`, `source_bytes`, `source_checksum`, your numeric columns, your derived texts,
        and `has_NAME` for each derived column.

        Example:
            >>> data = TTSDataset("data/multi", batch_size=8, split="val")
            >>> len(data.catalog) == data.num_utterances
            True
        """
        catalog, _ = self._tables
        return rows_of(catalog, self.reader.plan.population.index["idx"])

    def utterance(self, key: str) -> Utterance:
        """Read one utterance, with the random draws that the epoch of `set_epoch` starts with.

        Args:
            key: Its key, as in `batch["keys"]`, or its audio path as listed. It need not be among those selected.

        Raises:
            SettingsError: The dataset has no such utterance, or several with that path.
            DataError: Its sample is damaged or missing.

        Example:
            >>> data = TTSDataset("data/multi", batch_size=8)
            >>> batch = next(iter(data))
            >>> data.utterance(batch["keys"][0]).text == batch["text_raw"][0]
            True
        """
        reader, (catalog, index) = self.reader, self._tables
        found = reader.view.mix.find_keys([str(key)], "utterance()", catalog)
        if len(found) > 1:
            keys = rows_of(catalog, found)["key"].to_pylist()
            fix = f"Give a key, such as {keys[0]!r}."
            if len(set(keys)) < len(keys):
                fix = f"Put its dataset's name or place before it, as in {next(iter(reader.view.mix.names), 0)}:KEY."
            raise SettingsError(f"{len(found):,} utterances come from {key!r}. {fix}")
        return reader.read_utterance(index[index["idx"] == found[0]], index)

    def largest_batch(self) -> Any:
        """Return a batch with as many padded frames as any that will come, to try the accelerator's memory."""
        [(batch, _)] = self.reader.stream().run([self.reader.plan.largest_batch()])
        return plain(batch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, from 0, that the next iteration gives. It reaches persistent workers too.

        Without it, a shuffled dataset moves to the next epoch after each whole pass. On several ranks it cannot, and a
        second whole pass is a `SettingsError`.
        """
        self.reader.set_epoch(whole_number("epoch", epoch, least=0))
        self.reader.prepare_to_fork()  # a plain DataLoader tells its dataset nothing before it forks

    def __len__(self) -> int:
        """The batches in a whole epoch, the same on every rank."""
        self.reader.check_caller()
        return self.reader.plan.batches_per_epoch

    def __iter__(self) -> Iterator[Any]:
        self.reader.check_caller()
        return Iteration(self.reader)

    @property
    def _tables(self) -> tuple[pa.Table, Index]:
        view = self.reader.view
        if view not in _tables_by_view:
            _tables_by_view[view] = view.mix.whole_catalog(), view.index(view.everything)
        return _tables_by_view[view]
