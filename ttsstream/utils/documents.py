"""JSON and YAML from users, within limits that keep a small file from taking the stack, the memory or minutes."""

import json
from collections import Counter
from typing import Any

import yaml

MAX_DEPTH = 100
MAX_GROWTH, FREE_CHARACTERS = 10, 1_000_000  # of a YAML text whose aliases are written out
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"


def parse_json(text: str | bytes, **options: Any) -> Any:
    """Do as `json.loads` does, but raise ValueError for whatever is wrong, as in `parse_json("[" * 5000)`."""
    try:
        document = json.loads(text, **options)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    brackets: Any = "[{" if isinstance(text, str) else b"[{"
    if sum(map(text.count, brackets)) <= MAX_DEPTH:  # so few cannot be too deep
        return document
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        if not (containers := [each for each in level if isinstance(each, dict | list)]):
            return document
        level = [inner for each in containers for inner in (each.values() if isinstance(each, dict) else each)]
    raise ValueError(TOO_DEEP)


def parse_yaml(text: str) -> Any:
    """Return the content of YAML, or raise ValueError with the cause.

    Numbers stay text, and so do YAML's yes and no: `parse_yaml("[007, no, null]")` is `["007", "no", None]`.
    """
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, LookupError, AttributeError, TypeError) as error:  # the last three: a wrong tag
        raise ValueError(f"not valid YAML: {' '.join(str(error).split())}") from None


class _Loader(yaml.SafeLoader):
    """A YAML loader that keeps scalars as text, and refuses repeated keys, deep nesting and exploding aliases."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth, self._room = 0, FREE_CHARACTERS + MAX_GROWTH * len(text)
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # characters and levels, with the aliases written out

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        if self._depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if node not in self._extents:
            self._extents[node] = self._extent(node)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(str(key.value) for key, _ in node.value)
        if repeated := [key for key in keys if keys[key] > 1]:  # YAML would drop the first silently
            raise yaml.YAMLError(f"the key {repeated[0]!r} comes twice; join the two")
        return super().construct_mapping(node, deep)

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value), 0
        if node.end_mark is None:  # an alias inside what it stands for
            raise ValueError(TOO_DEEP)
        children = node.value if isinstance(node, yaml.SequenceNode) else [each for pair in node.value for each in pair]
        size = 1 + sum(self._extents[child][0] for child in children)
        levels = 1 + max((self._extents[child][1] for child in children), default=0)
        if levels > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if size > self._room:
            raise ValueError(f"its aliases stand for more than the limit of {self._room:,} characters")
        return size, levels
