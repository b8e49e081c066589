"""The warnings that a dataset gives when it is opened: what a recipe costs, and how to store the result."""

import shlex
import warnings
from collections.abc import Iterator

from ttsstream.data.member import Member
from ttsstream.data.migrate import has_lost_its_level
from ttsstream.data.selection import Selection
from ttsstream.data.snapshot import Snapshot
from ttsstream.data.view import View
from ttsstream.errors import counted, some
from ttsstream.features.f0 import PITCH
from ttsstream.features.resolve import Resolution
from ttsstream.features.text import TOKENS
from ttsstream.frontend.frontend import Frontend
from ttsstream.recipe.load import STORAGE_KEYS, TABLE_KEYS, at_load, differences, flat, set_flags

USERS_CALL = 5  # the stack level of TTSDataset(...)


def warn_of_costs(view: View, selection: Selection, resolution: Resolution, frontend: Frontend) -> None:
    """Warn of what is computed in every epoch, left out or changed. Call it after the frontend is made."""
    sentences = []
    if shared := view.mix.shared_names("speakers"):
        sentences.append(
            f"The speakers {some(shared)} are in several of the datasets, and each counts as one speaker. "
            'To keep them apart, name the datasets, as in {"a": url, "b": url}.'
        )
    needs_spelling = view.recipe.has_tokens or any(each.has("text_cleaned") for each in resolution.with_reference)
    needs_audio = any(view.needs_audio(each.reads) for each in resolution.with_reference)
    for member in view.members:
        if needs_audio:
            sentences += _describe_audio_changes(view, member)
        sentences += _describe_changes(view, member)
        sentences += _describe_costs(view, member, resolution.needs(PITCH), needs_spelling)
    if sentences:
        warnings.warn(" ".join(sentences), stacklevel=USERS_CALL)
    for name, sentence in selection.left_out.items():
        warnings.warn(f"The batches will have no {name!r}. {sentence}", stacklevel=USERS_CALL)
    has_our_tokens = resolution.needs(TOKENS) and not view.has_tokenizer
    if has_our_tokens and frontend.symbol_table.starts_with_a_symbol and not (view.recipe.batch.pad or {}).get("text"):
        warnings.warn(
            f"The symbol table starts with {frontend.symbols[0]!r}, so that symbol and the padding are both 0. "
            'Pad with another value, as in overrides={"batch.pad": {"text": -1}}, or put a padding symbol first.',
            stacklevel=USERS_CALL,
        )


def _describe_audio_changes(view: View, member: Member) -> Iterator[str]:
    """Yield a sentence on each way in which the loaded audio differs from the recordings."""
    snapshot = member.snapshot
    whose = f" of {snapshot.url}" if len(view.members) > 1 else ""
    lowest = min(snapshot.rates)
    if lowest < view.rate and member.resamples:
        yield f"Clips{whose} at {lowest:,} Hz are upsampled to {view.rate:,} Hz, so the top of the spectrum is empty."
    if has_lost_its_level(snapshot, view.recipe):
        yield f"Clips{whose} that the conversion resampled or rounded have the conversion's gain, not the recording's."


def _describe_changes(view: View, member: Member) -> Iterator[str]:
    """Yield a sentence on each thing that the recipe changes about a dataset, and that the user may not expect."""
    snapshot, is_first = member.snapshot, member is view.members[0]
    whose = f" of {snapshot.url}" if len(view.members) > 1 else ""
    stored = view.stored if is_first else snapshot.recipe
    keys = differences(view.recipe, stored, TABLE_KEYS)
    if dropped := [key for key in keys if flat(stored)[key] and key not in view.overrides]:
        yield (
            f"The {'config' if is_first else 'mix'} replaces the dataset's own {some(dropped)}{whose}; "
            "give those in overrides to keep them."
        )


def _describe_costs(view: View, member: Member, needs_pitch: bool, needs_spelling: bool) -> Iterator[str]:
    """Yield the sentences on what is computed afresh, because no cached column is valid for the recipe."""
    recipe, url, costs = view.recipe, member.snapshot.url, {}
    if member.measured:
        measured = counted(member.measured, "utterance")
        costs["statistics"] = f"the speakers' statistics are measured at each start, on {measured}"
    if needs_pitch and not member.has_cached("f0"):
        costs["f0"] = "f0 is tracked in every epoch, which takes several times as long as all else"
    if needs_spelling and member.has_other_lexicon:
        yield (
            f"{url} was converted with another dictionary than the one in use, so its text is spelled anew in every "
            "epoch. To save that time, convert it with the same text.dictionary and text.heteronyms."
        )
    elif needs_spelling and not member.has_cached("phonemes"):
        costs["phonemes"] = "the text is cleaned in every epoch"
        if recipe.has_tokens:
            costs["phonemes"] += ", and all of it at each start"
        if recipe.text.phonemes.startswith("ipa"):
            costs["phonemes"] += ", which is slow with espeak-ng"
    if costs:
        yield f"The precomputed data of {url} is not valid for this recipe, so {'; '.join(costs.values())}."
        yield f"To store that: {_derive_command(view, member.snapshot, sorted(costs))}"


def _derive_command(view: View, dataset: Snapshot, lacking: list[str]) -> str:
    """Return the command that stores these kinds of cached column for the view's recipe."""
    words = ["ttsstream-shard", dataset.url, "--out", dataset.url]
    words += [word for kind in lacking for word in ("--derive", kind)]
    if view.config:
        words += ["--config", view.config]
    keys = differences(view.recipe, at_load(dataset.recipe, view.config, {}), ("audio.", "mel.", "f0.", "text."))
    settings = {key: flat(view.recipe)[key] for key in keys if key not in (*STORAGE_KEYS, "f0.track")}
    return f"{shlex.join(words)} {set_flags(settings)}".rstrip()
