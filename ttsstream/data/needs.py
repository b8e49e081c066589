"""What batches need of each utterance, which decides the parts that are fetched."""

from collections.abc import Sequence
from typing import NamedTuple

from ttsstream.audio.user_code import Hooks
from ttsstream.features.fields import Fields
from ttsstream.features.table import DEFAULT, OF_TOKENS, WITHOUT_AUDIO
from ttsstream.recipe.model import Recipe


class Needs(NamedTuple):
    audio: bool = True
    f0: bool = False
    phonemes: bool = False
    columns: frozenset[str] = frozenset()  # those that are asked for by name
    all_columns: bool = False
    by_hooks: bool = False  # a user's feature may ask for any column
    tokens: bool = False
    alignment: bool = False  # at least a frame for each token

    def wants(self, column: str) -> bool:
        return self.all_columns or self.by_hooks or column in self.columns


AUDIO = Needs()
EVERYTHING = Needs(f0=True, phonemes=True, by_hooks=True)


def needs_of(recipe: Recipe, all_fields: Sequence[Fields] = (), hooks: Hooks | None = None) -> Needs:
    """Without fields, those of the default layout."""
    all_fields, hooks = all_fields or [Fields(recipe, DEFAULT, ())], hooks or Hooks()
    by_hooks = bool(hooks.features)
    changes_audio = recipe.augment.changes or hooks.audio or hooks.track_f0 or any(each.is_cut for each in all_fields)
    names = {feature.name for each in all_fields for feature in each.on_host()}
    columns = {name.removesuffix("_shape") for each in all_fields for name in each.unknown}
    return Needs(
        audio=bool(by_hooks or changes_audio or names - WITHOUT_AUDIO),
        f0=by_hooks or any(each.need_pitch for each in all_fields),
        phonemes=by_hooks or not names.isdisjoint([*OF_TOKENS, "text_cleaned"]),
        columns=frozenset(columns | ({recipe.batch.length_of} if recipe.batch.length_of else set())),
        all_columns=any(each.takes_all_columns for each in all_fields),
        by_hooks=by_hooks,
        tokens=not names.isdisjoint(OF_TOKENS),
        alignment=any(each.aligns for each in all_fields),
    )
