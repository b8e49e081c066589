"""Speakers whose names mean a voice only within their own corpus: bare numbers, and names made up from files' names."""

from ttsstream.recipe.model import Section


class LocalSpeakers(Section):
    """One dataset's local speakers, with what identifies its corpus.

    Two datasets are of one corpus if they share one of their `corpus_ids`. Each is a prefix and a hash:

    - `statistics:`, of the first version's statistics, which every release stores and every update keeps;
    - `audio:`, of all the audio that a conversion began with;
    - `names:`, of the corpora's names, if the user has given them all.

    A dataset that is converted from another one, or from its export, has that one's ids too.
    """

    corpus_ids: tuple[str, ...]
    names: tuple[str, ...]

    def has_same_corpus(self, other: "LocalSpeakers") -> bool:
        return not set(self.corpus_ids).isdisjoint(other.corpus_ids)


def is_bare_number(speaker: str) -> bool:
    return speaker.removesuffix(".0").isdecimal()  # pandas writes ids with .0
