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
    """A PyTorch `IterableDataset` that streams whole, padded batches from a dataset that `ttsstream-shard` wrote.

    Pass a TTSDataset to a `TTSLoader`, or to a plain `DataLoader` with `batch_size=None`. By default each batch is a
    dict, whose keys are listed under `Batch`.

    The TTSDataset divides the data among the ranks and workers itself, so you need no sampler. In one epoch, each
    selected utterance comes exactly once, on one of the ranks. Every rank gets the same number of batches, which is
    `len(data)`.

    Args:
        url: The dataset's folder or URL, such as "s3://bucket/name". To mix several datasets, pass a list of URLs. To
            mix them and keep their speakers and corpora apart, pass a dict from names to URLs.
        version: The version of the dataset to read, as the 16 characters that `ttsstream info` shows. The default is
            the latest version. For a mix, join the datasets' versions with `+`.
        split: The split to read: "train", "val", "test" or "all".
        batch_size: The number of utterances in a batch, on each rank. With `packing`, it is the number of packs. You
            must give `batch_size`, `max_frames` or both. With both, a batch stays within both limits.
        max_frames: The most mel frames that a batch may hold on each rank, padding included. A batch of short clips
            then has more utterances than a batch of long clips. One frame is `mel.hop_length` samples. If the recipe
            sets `batch.length_of`, the limit counts that length, such as tokens, in place of frames.
        accumulation: The number of batches (micro-steps) whose gradients you accumulate in one optimizer step. The
            batches of one step hold utterances of similar length.
        seed: The seed for the order of the utterances and for every random draw. Each epoch gets its own order and
            draws from this seed. Give all ranks the same seed.
        shuffle: Whether to shuffle. By default, only the train split is shuffled. Without shuffling, the bucket with
            the longest utterances comes first, and each bucket keeps the order of the file list.
        drop_last: Whether to leave out a few utterances so that every step is full. The utterances that are left out
            are of all lengths, and they change from epoch to epoch.
        rank: The rank of this process. By default it comes from `torch.distributed`, even if you start the process
            group later. Without a process group it comes from torchrun's environment variables, or else it is 0.
        world_size: The number of ranks. By default it is found in the same way as `rank`, or else it is 1. If several
            processes share a batch, as in tensor parallelism, pass the `rank` and `world_size` of the data-parallel
            group.
        config: A recipe to use in place of the recipe that is stored in the dataset. Give the name of a preset, such as
            "hifigan", or the path of a YAML file. The dataset's stored filters on speakers, keys, corpora, languages,
            emotions and numeric columns still apply.
        overrides: Recipe keys to change, on top of the stored recipe or of `config`. An example is
            `{"select.max_seconds": 10, "batch.fields": ["text", "mel"]}`.
        layout: The format of a batch. The default, "radmmm", is the dict that `Batch` describes. The layouts
            "fastpitch", "nemo", "hifigan", "vocos", "vits", "matcha" and "f5" give what those trainers expect. You can
            also pass a function that takes a `Batch` and returns your own format.
        frontend: The `Frontend` of a trained model or of another dataset. The batches then keep that frontend's ids and
            its scaling of f0 and energy, as fine-tuning needs. By default the dataset builds its own frontend.
        tokenizer: Your own tokenizer, in place of the recipe's text pipeline. Pass a callable from a text to integer
            ids, or an object with RAD-MMM's method `encode_text(text, language=, is_phonemized=)`. The tokenizer gets
            the text as written, and must add any spaces, BOS and EOS itself. It runs in the loader with seeded random
            generators, as `Hooks` do. The filters on tokens and the `frontend` still use the recipe's tokens.
        hooks: A `Hooks` object with your own audio transforms, mel transforms and features.
        features: Where the mel, the energy and the alignment prior are computed. With "host", the loader computes them
            on the CPU. With "device", the loader yields raw batches, and you finish each batch on the GPU with
            `DeviceFeatures`.
        on_error: What to do when a stored sample is damaged or missing. "raise" raises a `DataError`. "skip" logs the
            sample and continues without it.
        sampling: A `Sampling` object, which can weight speakers or languages, fix the length of an epoch and tune the
            bucketing. By default each utterance comes once in an epoch.
        shapes: A `Shapes` object, which pads the batches to fewer distinct shapes. By default a batch is padded only to
            its longest row.
        packing: A `Packing` object, which packs token sequences into rows of a fixed length for a language model. By
            default each row is one utterance.
        storage: A `Storage` object with the settings for credentials, retries, read-ahead and the cache. For a mix, you
            can pass a list with one `Storage` for each dataset.

    Raises:
        SettingsError: An argument or a recipe key is wrong, the filters leave no utterance, or an utterance is too long
            for any batch. This error is also raised if two different voices would get one speaker id, or if the recipe
            needs audio detail that resampling removed during the conversion.
        StorageError: There is no dataset at `url`, the store refuses the credentials, or the store stays unreachable.
        DataError: The dataset's manifest or one of its tables is damaged. During iteration, a damaged sample raises
            this error too.

    Example:
        >>> data = TTSDataset("data/multi", batch_size=8, overrides={"select.max_seconds": 10})
        >>> batch = next(iter(data))
        >>> batch["mel"].shape[:2]  # [utterances, mel bands]; the last axis is the frames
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
        """The dataset's `Frontend`, which holds the text pipeline, the id tables and the scaling of f0 and energy.

        Save the frontend with your model, because inference needs it.
        """
        return self.reader.frontend

    @property
    def speaker_ids(self) -> dict[str, int]:
        """A dict from each speaker's name to its id. The dict covers all splits, and filters do not change it."""
        return dict(self.frontend.speaker_ids)

    @property
    def accent_ids(self) -> dict[str, int]:
        """A dict from each language to its id. The dict covers all splits, and filters do not change it."""
        return dict(self.frontend.accent_ids)

    @property
    def version(self) -> str:
        """The version of the dataset that is being read.

        When a `TTSLoader` loads a saved state, the dataset switches to the version that the state was saved on.
        """
        return self.reader.view.mix.version

    @property
    def num_utterances(self) -> int:
        """The number of utterances that the split and the filters select, over all ranks."""
        return len(self.reader.plan.population.index)

    @property
    def batch_shapes(self) -> tuple[Shape, ...]:
        """The shapes that a batch can have when `Shapes.max_shapes` is set, each as (utterances, frames, tokens).

        Without `Shapes.max_shapes`, the tuple is empty. If the recipe sets `batch.length_of`, the frames of a shape are
        the weighted sum of the padded lengths of the arrays that `batch.length_of` names.
        """
        return self.reader.plan.shapes

    @property
    def catalog(self) -> pa.Table:
        """A PyArrow table with one row for each selected utterance, over all ranks. Getting it reads no audio.

        The rows are sorted by `idx`. The columns are `idx`, `key`, `audio` (the path as the source listed it), `text`,
        `cleaned` (the cleaned text), `split`, `corpus`, `speaker`, `emotion`, `language`, `seconds`, `source_bytes` and
        `source_checksum`. Your own number and text columns follow. For each derived column NAME, the column `has_NAME`
        tells whether the utterance has a value.

        Example:
            >>> data = TTSDataset("data/multi", batch_size=8, split="val")
            >>> len(data.catalog) == data.num_utterances
            True
        """
        catalog, _ = self._tables
        return rows_of(catalog, self.reader.plan.population.index["idx"])

    def utterance(self, key: str) -> Utterance:
        """Read one utterance from the store, and return it as an `Utterance`.

        Random choices, such as the segment and the augmentation, are those at the start of the epoch that `set_epoch`
        chose.

        Args:
            key: The utterance's key, as in `batch["keys"]`, or its audio path as the source listed it. The utterance
                may be in another split, or be left out by a filter.

        Raises:
            SettingsError: The dataset has no such utterance, or several utterances have that path.
            DataError: The utterance's stored sample is damaged or missing.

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
        """Return a batch with as many padded frames as the largest batch of any epoch.

        Run one training step on this batch to find out early whether the GPU has enough memory.
        """
        [(batch, _)] = self.reader.stream().run([self.reader.plan.largest_batch()])
        return plain(batch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next iteration yields. Epochs count from 0.

        Call this method before each epoch if you use a plain `DataLoader`. A `TTSLoader` does not need it. The choice
        also reaches persistent workers.

        If you never call `set_epoch`, a shuffled dataset on a single rank moves to the next epoch after each complete
        pass. On several ranks the dataset cannot do that, so a second complete pass raises a `SettingsError`.
        """
        self.reader.set_epoch(whole_number("epoch", epoch, least=0))
        self.reader.prepare_to_fork()  # a plain DataLoader tells its dataset nothing before it forks

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch, which is the same on every rank."""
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
