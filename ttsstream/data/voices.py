"""Refuses to take two voices for one speaker, in a mix or under an earlier frontend, because their names are equal."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations

from ttsstream.data.mix import Mix
from ttsstream.errors import SettingsError, some
from ttsstream.format.manifest import LocalSpeakers
from ttsstream.format.records import LABELS
from ttsstream.format.statistics import SpeakerStatistics
from ttsstream.frontend.frontend import Frontend
from ttsstream.recipe.model import Recipe

WHY = "A bare number, or a name that was made up from a file's name, means a voice only within its own corpus."
TO_JOIN = 'pass overrides={"speakers.join_by_name": True}, or to a command --set speakers.join_by_name=true.'


def check_mix(dataset: Mix, label: str = "speaker") -> None:
    """Refuse a list of datasets in which two different corpora have the same local speaker, or the same "corpus"."""
    if not dataset.shared_names(LABELS[label]):
        return
    for first, second in combinations(dataset.members, 2):
        ours, theirs = first.local_speakers, second.local_speakers
        if ours.has_same_corpus(theirs):
            continue
        if label == "speaker":
            shared = first.tables.speakers.keys() & second.tables.speakers.keys() & {*ours.names, *theirs.names}
            cause = f"the speakers {some(sorted(shared))}. {WHY}"
        else:
            shared = first.tables.corpora.keys() & second.tables.corpora.keys()
            cause = f"the corpora {some(sorted(shared))}, so Sampling would take each for one."
        if shared:
            raise SettingsError(
                f"{first.url} and {second.url} both have {cause} To keep them apart, name the datasets, as in "
                f'{{"a": url, "b": url}}, or a=URL b=URL in a command. To join them, {TO_JOIN}'
            )


def check_frontend(dataset: Mix, earlier: Frontend, recipe: Recipe, own_frontend: Callable[[], Frontend]) -> None:
    """Refuse a dataset whose local speaker would get the id and the statistics of another voice in the frontend.

    `own_frontend` makes the one that the dataset would have by itself.
    """
    suspects = _speakers_of(earlier) - (recipe.speakers.map or {}).keys()  # a map says whom a name means
    of_known_corpus = {name for corpus in earlier.local_speakers for name in corpus.names}
    others = set[str]()  # the names that mean another voice in the frontend
    undecided = set[str]()  # those whose corpus the frontend does not record
    for number, own in enumerate(dataset.local_speakers()):
        of_this_corpus = {name for each in earlier.local_speakers if each.has_same_corpus(own) for name in each.names}
        local_here = set(own.names)
        for listed in dataset.members[number].tables.speakers:
            name = dataset.name_of(number, "speakers", listed)
            if name not in suspects or name in of_this_corpus:
                continue
            if name in of_known_corpus:
                others.add(name)
            elif name in local_here:
                undecided.add(name)
    if undecided:
        others |= _with_other_statistics(undecided, earlier, own_frontend())
    if others:
        raise SettingsError(
            f"{dataset.url} has the speakers {some(sorted(others))}, and the frontend has them from another corpus. "
            f"{WHY} To add them as new voices, name the dataset with a name that the frontend does not have, as in "
            '{"new": url}, or new=URL in a command. '
            f"If they are the same voices, {TO_JOIN}"
        )


def merge_local_speakers(earlier: Sequence[LocalSpeakers], new: Sequence[LocalSpeakers]) -> tuple[LocalSpeakers, ...]:
    """Return one record for each corpus, so that a frontend does not grow each time that it meets its own dataset."""
    merged = list(earlier)
    for corpus in new:
        same = [*(each for each in merged if each.has_same_corpus(corpus)), corpus]
        corpus_ids = dict.fromkeys(corpus_id for each in same for corpus_id in each.corpus_ids)
        names = dict.fromkeys(name for each in same for name in each.names)
        merged = [each for each in merged if not each.has_same_corpus(corpus)]
        if names:
            merged.append(LocalSpeakers.model_construct(corpus_ids=tuple(corpus_ids), names=tuple(names)))
    return tuple(merged)


def _speakers_of(frontend: Frontend) -> set[str]:
    return {_speaker_of(voice, frontend) for voice in frontend.speaker_ids}


def _speaker_of(voice: str, frontend: Frontend) -> str:
    return voice.rpartition("-")[0] if frontend.recipe.speakers.combine_emotion else voice


def _with_other_statistics(speakers: set[str], earlier: Frontend, own: Frontend) -> set[str]:
    """Return those of the speakers whose statistics differ between two frontends.

    Where a frontend does not say which corpus a speaker came from, only the very same statistics show it.
    """
    old, new = earlier.speaker_table.statistics, own.speaker_table.statistics
    voices = [voice for voice in new if voice in old and _speaker_of(voice, own) in speakers]
    return speakers - {_speaker_of(voice, own) for voice in voices if _are_equal(old[voice], new[voice])}


def _are_equal(old: SpeakerStatistics, new: SpeakerStatistics) -> bool:
    names = ("f0_mean", "f0_std") if old.f0_mean and new.f0_mean else ("energy_mean", "energy_std")
    if not getattr(old, names[0]):  # nothing was measured
        return False
    return all(math.isclose(getattr(old, name), getattr(new, name), rel_tol=1e-4) for name in names)
