"""A user's function of the default dict."""

from collections.abc import Callable
from typing import Any

from ttsstream.features.table import DEFAULT
from ttsstream.layouts.layout import Layout, WholeBatch, WholeTuple, others
from ttsstream.transforms.user_code import seeded


def layout_by(function: Callable[[Any], Any]) -> Layout:
    def arrange(batch: dict[str, Any]) -> Any:
        with seeded(int(batch["_layout_key"][0])):
            result = function(others(batch))
        return WholeBatch(result) if type(result) is dict else WholeTuple(result) if type(result) is tuple else result

    return Layout("a function", (*DEFAULT, "_layout_key"), arrange)
