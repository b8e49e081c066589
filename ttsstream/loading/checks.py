"""What a request for batches is checked for when its dataset is opened, and what it is warned of."""

import warnings

from ttsstream.audio.augment import praat
from ttsstream.data.misfits import misfits
from ttsstream.data.selection import Selection
from ttsstream.data.view import View
from ttsstream.errors import SettingsError, some
from ttsstream.features.table import OF_TEXT, OF_TOKENS
from ttsstream.format.sample import Sample
from ttsstream.frontend.frontend import Frontend
from ttsstream.loading.collate import Collator
from ttsstream.plan.options import Shapes
from ttsstream.recipe.load import check_pitch_range


def check_request(view: View, selection: Selection, collator: Collator, shapes: Shapes, has_tokenizer: bool) -> bool:
    """Return whether the index has the counts of the tokens that will come."""
    recipe, _ = view.recipe, view.dataset.files  # which refuses a place that a manifest may not name
    for fields in collator.all_fields:
        if fields.demanded & {*OF_TEXT}:
            view.require_text(fields.asker)
            fields.check_text()
    if recipe.reference.max_seconds and not recipe.reference.fields:
        raise SettingsError('reference.max_seconds is set, but no reference.fields. Name some, such as ["mel"].')
    _check_columns(view, selection, collator)
    needs_pitch = any(each.need_pitch for each in collator.all_fields)
    if needs_pitch and not all(fitting.has_f0 or fitting.fit.pitch for fitting in view.fittings):
        check_pitch_range(recipe)
    if recipe.augment.changes:
        praat()
    vary = has_tokenizer or recipe.text.phoneme_share < 1 or view.has_other_symbols
    if (
        vary
        and shapes.max_shapes
        and not shapes.max_tokens
        and any(each.has_any(OF_TOKENS) for each in collator.all_fields)
    ):
        raise SettingsError(
            "Fixed shapes need the length of the longest text, and the index does not know the counts of an injected "
            "tokenizer, of mixed phonemes or of another symbol table. State it: Shapes(max_shapes=..., max_tokens=N)."
        )
    if shapes.max_tokens and not has_tokenizer and recipe.has_tokens:
        selection.check_tokens(shapes.max_tokens)
    return not vary


def warn_of_costs(
    view: View, selection: Selection, frontend: Frontend, collator: Collator, has_tokenizer: bool
) -> None:
    has_tokens = not has_tokenizer and any(each.has_any(OF_TOKENS) for each in collator.all_fields)
    cleans = has_tokens or any(each.has_any(["text_cleaned"]) for each in collator.all_fields)
    needs_pitch = any(each.need_pitch for each in collator.all_fields)
    if sentences := list(misfits(view, needs_pitch=needs_pitch, needs_spelling=cleans)):
        warnings.warn(" ".join(sentences), stacklevel=5)
    for name, sentence in selection.left_out.items():
        warnings.warn(f"The batches will have no {name!r}. {sentence}", stacklevel=5)
    if has_tokens and frontend.symbol_table.starts_with_a_symbol and not (view.recipe.batch.pad or {}).get("text"):
        warnings.warn(
            f"The symbol table starts with {frontend.symbols[0]!r}, so that symbol and the padding are both 0. "
            'Pad with another value, as in overrides={"batch.pad": {"text": -1}}, or put a padding symbol first.',
            stacklevel=5,
        )


def _check_columns(view: View, selection: Selection, collator: Collator) -> None:
    """Only a sample tells which columns there are."""
    if not any(fields.unknown or fields.is_cut for fields in collator.all_fields):
        return
    [sample] = view.dataset.try_samples(selection.index[:1], view.rate)
    if not isinstance(sample, Sample):
        return
    derived = [name for member in view.dataset.members for name, side in member.sides.items() if side.is_column]
    for fields in collator.all_fields:
        fields.check_columns([*sample.columns, *derived], sample.key)
        if not (
            fields.is_cut
            and (arrays := [name for name, array in fields.columns_of(sample.arrays).items() if array.ndim])
        ):
            continue
        if fields is not collator.fields:
            raise SettingsError(
                f"reference.fields names {some(arrays)}, which reference.max_seconds cannot cut with the audio. "
                "Make it null, or cut them in a feature of your own, by utterance['segment_start']."
            )
        warnings.warn(
            f"The columns {some(arrays)} are of whole clips, and are not cut with the segments. `segment_start` says "
            "where those lie. Cut them in a feature of your own, or leave them out with batch.fields.",
            stacklevel=6,
        )
