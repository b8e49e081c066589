"""A user's function of the default dict."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ttsstream.audio.user_code import seeded
from ttsstream.features.registry import DEFAULT
from ttsstream.layouts.layout import Layout, WholeBatch, others
from ttsstream.layouts.marks import Marks, marked_tuple


def layout_by(function: Callable[[Any], Any]) -> Layout:
    """Return the layout that hands the default batch to a function of the user's."""

    def arrange(batch: dict[str, Any]) -> Any:
        with seeded(int(batch["_layout_key"][0])):
            result = function(others(batch))
        if type(result) is dict:
            return WholeBatch(result)
        if type(result) is tuple:
            return marked_tuple({f"item_{place}": item for place, item in enumerate(result)}, batch)
        if type(result) is Tensor:
            return Marks(batch["keys"], batch["valid"]).put_on(result)
        return result

    return Layout("a function", (*DEFAULT, "_layout_key"), arrange)
