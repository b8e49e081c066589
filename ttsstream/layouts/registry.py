"""The built-in layouts by name, and the layout of a user's function."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ttsstream.audio.user_code import seeded
from ttsstream.errors import SettingsError, suggest
from ttsstream.features.registry import DEFAULT
from ttsstream.layouts import f5, fastpitch, hifigan, matcha, nemo, radmmm, vits, vocos
from ttsstream.layouts.layout import Layout, WholeBatch, other_fields
from ttsstream.layouts.marks import Marks, marked_tuple

LAYOUTS: dict[str, Layout] = {
    module.LAYOUT.name: module.LAYOUT for module in (radmmm, fastpitch, nemo, hifigan, vocos, vits, matcha, f5)
}
LAYOUTS["bigvgan"] = hifigan.LAYOUT
LayoutChoice = str | Callable[[radmmm.Batch], Any]


def layout_of(choice: LayoutChoice) -> Layout:
    if callable(choice):
        return layout_by(choice)
    if str(choice) not in LAYOUTS:
        raise SettingsError(f"layout is {choice!r}. {suggest(str(choice), LAYOUTS)} Or give a function of a batch.")
    return LAYOUTS[str(choice)]


def layout_by(function: Callable[[Any], Any]) -> Layout:
    """Return the layout that hands the default batch to a function of the user's."""

    def arrange(batch: dict[str, Any]) -> Any:
        with seeded(int(batch["_layout_key"][0])):
            result = function(other_fields(batch))
        if type(result) is dict:
            return WholeBatch(result)
        if type(result) is tuple:
            return marked_tuple({f"item_{place}": item for place, item in enumerate(result)}, batch)
        if type(result) is Tensor:
            return Marks(batch["keys"], batch["valid"]).put_on(result)
        return result

    return Layout("a function", (*DEFAULT, "_layout_key"), arrange)
