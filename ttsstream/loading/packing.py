"""Packing: the user's sequences, laid end to end in rows of a fixed length."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ttsstream.audio.user_code import as_array, generators_restored, seed_generators
from ttsstream.errors import SettingsError, some, suggest
from ttsstream.features.origin import CORPUS
from ttsstream.features.utterance import Utterance
from ttsstream.format.columns import batch_type
from ttsstream.loading.buffers import new_tensors
from ttsstream.loading.padding import checked_pad
from ttsstream.plan.options import whole_number

BOUNDARIES = ("position_ids", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "use_cache")
# A mask would take the place of the boundaries in transformers, and let the sequences see each other.
TAKEN_NAMES = (*BOUNDARIES, "attention_mask", "sequence_ids", "keys", "idx", "corpus", "valid")
MAX_PACK_LENGTH = 2**24

Arrays = dict[str, NDArray[Any]]  # of one sequence


@dataclass(frozen=True)
class Packing:
    """Packs several token sequences into each row of a batch, for training a language model with little padding.

    Pass a Packing object to `TTSDataset(packing=...)`. Your `build` function turns each utterance into a sequence. The
    loader lays whole sequences end to end in rows of a fixed length, which are called packs. The dataset's `batch_size`
    then counts packs, and not utterances.

    The loader plans the packs before it calls `build`, so it must know each sequence's length in advance. Set the
    recipe key `batch.length_of` to the arrays that your sequences are made of, and set `extra` to the number of tokens
    that `build` adds.

    A batch of B packs of length L, which together hold S sequences, is a dict with these keys:

    - Each array that `build` returns has a key. Its value is a tensor [B, ..., L] of int64, float32 or bool. The
      padding is -100 for `labels` and `shift_labels`, and 0 for other arrays, unless `batch.pad` sets another value. In
      `labels`, the first label of each sequence is replaced by padding, because a causal model would predict that label
      from the previous sequence.
    - `position_ids` is int64 [B, L]. The positions start at 0 in each sequence, and are 0 in the padding.
    - `cu_seq_lens_q` and `cu_seq_lens_k` are int32. They hold the boundaries between the sequences in the flattened
      batch. The padding at the end of a pack counts as one more sequence.
    - `max_length_q` and `max_length_k` are the longest distance between two neighbouring boundaries.
    - `use_cache` is always False, because transformers keeps packed sequences apart only without a cache.
    - `keys`, `corpus` and `idx` have S entries, one for each sequence.
    - `sequence_ids` is int64 [B, L]. For each token, it gives the position of that token's sequence in `keys`. It is -1
      in the padding.
    - `valid` is bool [B]. It is False for a pack that holds only padding.

    Args:
        build: A function that takes an `Utterance` and returns a dict of arrays, lists or tensors. Time is the last
            axis, and all values must have the same length on that axis. The function runs in the loader, with seeded
            random generators as for `Hooks`. It can read the columns that `batch.length_of` names, the derived columns
            and the reference clip. To read anything else, such as `mel`, name it in `batch.fields`.
        length: The number of tokens in a pack.
        extra: The most tokens that `build` adds to the length that `batch.length_of` gives, for example 2 for BOS and
            EOS.

    Raises:
        SettingsError: An argument is wrong. During iteration, this error is raised if `build` fails or returns a
            sequence that is longer than planned.

    Example:
        >>> def build(utterance):
        ...     ids = [1, *utterance["text"], 2]  # BOS, the text's tokens, EOS
        ...     return {"input_ids": ids, "labels": ids}
        >>> packing = Packing(build, length=512, extra=2)
        >>> data = TTSDataset("data/multi", packing=packing, batch_size=2, overrides={"batch.length_of": "text"})
        >>> next(iter(data))["input_ids"].shape
        torch.Size([2, 512])
    """

    build: Callable[[Utterance], Mapping[str, Any]]
    length: int
    _: KW_ONLY
    extra: int = 0

    def __post_init__(self) -> None:
        if not callable(self.build):
            raise SettingsError(f"Packing.build is {self.build!r:.80}. Give a callable on an Utterance.")
        object.__setattr__(self, "length", whole_number("Packing.length", self.length, most=MAX_PACK_LENGTH))
        object.__setattr__(self, "extra", whole_number("Packing.extra", self.extra, least=0, most=self.length - 1))


class Packer:
    """Makes batches of `count` packs. `pads` is the recipe's `batch.pad`."""

    def __init__(self, packing: Packing, count: int, pads: Mapping[str, float]) -> None:
        self._packing, self._count, self._pads = packing, count, pads

    def make(self, utterances: Sequence[Utterance], lengths: list[int], packs: list[int], valid: int) -> dict[str, Any]:
        """Return a batch of the first `valid` utterances, which have these planned lengths and ascending packs."""
        built = max(valid, 1)  # a batch of only padding needs the arrays' names and types too
        with generators_restored():
            sequences = list(map(self._build, utterances[:built], lengths))
        forms = _find_forms(sequences, utterances)
        utterances, sequences, packs = utterances[:valid], sequences[:valid], packs[:valid]

        spans = _Spans([_length_of(each) for each in sequences], packs, self._count, self._packing.length)
        batch = {
            name: self._join(name, [each[name] for each in sequences], form, spans) for name, form in forms.items()
        }
        self._check_pads(batch)
        return (
            batch
            | spans.describe()
            | {
                "idx": torch.tensor([each.idx for each in utterances], dtype=torch.int64),
                "corpus": [each.compute(CORPUS) for each in utterances],
                "keys": [each.key for each in utterances],
            }
        )

    def _build(self, utterance: Utterance, planned_length: int) -> Arrays:
        """Run the user's function, and check what it returns."""
        seed_generators(utterance.random_key("build"))
        result = utterance.call_users_function(self._packing.build, "Packing.build")
        arrays = {name: as_array(value) for name, value in result.items()} if isinstance(result, Mapping) else {}
        if not arrays or not all(isinstance(name, str) and _is_sequence(array) for name, array in arrays.items()):
            raise SettingsError(
                f"Packing.build returned {result!r:.80} for {utterance.key}. It must return a dict from names to "
                'arrays of one or more numbers, such as {"input_ids": ids, "labels": ids}.'
            )
        length, extra = _length_of(arrays), self._packing.extra
        if any(array.shape[-1] != length for array in arrays.values()):
            shapes = " and ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
            raise SettingsError(f"Packing.build returned {shapes} for {utterance.key}. Their last axes must be equal.")
        if length > planned_length + extra:
            raise SettingsError(
                f"Packing.build made {length:,} tokens of {utterance.key} ({utterance.sample.details['audio']}), but "
                f"batch.length_of gives it {planned_length:,} and extra is {extra:,}. Count all its parts in "
                "batch.length_of, or raise extra."
            )
        # Copies, since the function may fill one array again and again.
        return {name: array.astype(batch_type(array.dtype)) for name, array in arrays.items()}

    def _join(self, name: str, arrays: list[NDArray[Any]], form: NDArray[Any], spans: "_Spans") -> torch.Tensor:
        """Return [packs, ..., length], with each sequence's array in its place."""
        [(tensor, packed)] = new_tensors([(self._count, *form.shape[:-1], self._packing.length)], form.dtype)
        pad = checked_pad(name, self._pads, form.dtype)
        packed[...] = pad
        for array, pack, start in zip(arrays, spans.packs.tolist(), spans.starts.tolist(), strict=True):
            packed[pack, ..., start : start + array.shape[-1]] = array
        if name == "labels":
            packed[spans.packs, ..., spans.starts] = pad
        return tensor

    def _check_pads(self, batch: Mapping[str, Any]) -> None:
        if unknown := sorted(self._pads.keys() - batch.keys()):
            raise SettingsError(
                f"batch.pad names {unknown[0]!r}, which Packing.build does not return. {suggest(unknown[0], batch)}"
            )


class _Spans:
    """Where sequences of these lengths lie, when each follows the one before it in its pack."""

    def __init__(self, lengths: list[int], packs: list[int], count: int, pack_length: int) -> None:
        self.lengths, self.packs = np.array(lengths, np.int64), np.array(packs, np.int64)
        self._shape = (count, pack_length)
        before = np.cumsum(self.lengths) - self.lengths
        self.starts = before - before[np.searchsorted(self.packs, self.packs)]

    def describe(self) -> dict[str, Any]:
        """Return the batch's keys that tell the sequences apart."""
        count, pack_length = self._shape
        (positions, position_ids), (numbers, sequence_ids) = new_tensors([self._shape] * 2, np.dtype(np.int64))
        position_ids[...], sequence_ids[...] = 0, -1
        ramp, ends = np.arange(pack_length), self.starts + self.lengths
        for number, (pack, start, end) in enumerate(np.stack([self.packs, self.starts, ends], axis=1).tolist()):
            position_ids[pack, start:end] = ramp[: end - start]
            sequence_ids[pack, start:end] = number
        boundaries = np.union1d(self.packs * pack_length + ends, np.arange(count + 1) * pack_length)
        longest = int(np.diff(boundaries).max())
        return {
            "position_ids": positions,
            "cu_seq_lens_q": torch.from_numpy(boundaries.astype(np.int32)),
            "cu_seq_lens_k": torch.from_numpy(boundaries.astype(np.int32)),
            "max_length_q": longest,
            "max_length_k": longest,
            "use_cache": False,
            "sequence_ids": numbers,
            "valid": torch.from_numpy(sequence_ids[:, 0] >= 0),
        }


def _is_sequence(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "biuf" and array.ndim > 0 and array.size > 0


def _length_of(arrays: Arrays) -> int:
    return int(next(iter(arrays.values())).shape[-1])


def _find_forms(sequences: Sequence[Arrays], utterances: Sequence[Utterance]) -> Arrays:
    """Return the first sequence's arrays, once it is sure that all others differ from them only in length."""

    def describe(arrays: Arrays) -> dict[str, tuple[Any, ...]]:
        return {name: (array.dtype, array.shape[:-1]) for name, array in arrays.items()}

    def in_words(arrays: Arrays) -> str:
        return ", ".join(f"{name} as {array.dtype} {list(array.shape)}" for name, array in arrays.items())

    first, expected = sequences[0], describe(sequences[0])
    if taken := [name for name in first if name in TAKEN_NAMES or name[:1] in ("", "_")]:
        raise SettingsError(
            f"Packing.build returns {some(taken)}. Leave that out or rename it: packs get their positions, boundaries "
            "and keys from the loader, have no attention mask, and no name starts with _."
        )
    for arrays, utterance in zip(sequences, utterances, strict=False):
        if describe(arrays) != expected:
            raise SettingsError(
                f"Packing.build returned {in_words(first)} for {utterances[0].key}, but {in_words(arrays)} for "
                f"{utterance.key}. Give every sequence the same names and types, and only another length."
            )
    return first
