"""Speakers whose names mean a voice only within their own corpus: bare numbers, and names made up from files' names."""

from ttsstream.recipe.model import Section


class LocalSpeakers(Section):
    """One dataset's local speakers, with what identifies its corpus.

    Two datasets are of one corpus if they share one of their `corpus_ids`. They do if one was updated or converted from
    the other, if they were made of the same audio, or if the user gave their corpora the same names.
    """

    corpus_ids: tuple[str, ...]
    names: tuple[str, ...]

    def has_same_corpus(self, other: "LocalSpeakers") -> bool:
        return not set(self.corpus_ids).isdisjoint(other.corpus_ids)


def is_bare_number(speaker: str) -> bool:
    return speaker.isdecimal()
