"""The built-in layouts, by name."""

from collections.abc import Callable
from typing import Any

from ttsstream.errors import SettingsError, suggest
from ttsstream.layouts import f5, fastpitch, hifigan, matcha, nemo, radmmm, vits, vocos
from ttsstream.layouts.function import layout_by
from ttsstream.layouts.layout import Layout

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
