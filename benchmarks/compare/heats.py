"""A heat: contenders that are in memory together, and take turns."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.compare.effort import Effort, progress
from benchmarks.compare.processes import Remote, can_run
from benchmarks.compare.setups import Contender, Corpus, Setup


@contextmanager
def start_contenders(contenders: Iterable[Contender], corpus: Corpus) -> Iterator[dict[Contender, Remote]]:
    """Give a process to each contender that is installed."""
    with ExitStack() as stack:
        yield {each: stack.enter_context(closing(Remote(Setup(each, corpus)))) for each in filter(can_run, contenders)}


def take_turns(
    heat: str, remotes: Mapping[Contender, Remote], effort: Effort, stored: list[Path], stretch: float = 1
) -> dict[str, dict[str, Any]]:
    """Return each contender's figures by its label, with a turn for each round.

    Args:
        stored: The files that must be in the page cache.
        stretch: Makes each turn this many times as long.
    """
    seconds = effort.turn_seconds
    progress(f"{heat}: checking the outputs, warming up, and watching the memory")
    results: dict[Contender, dict[str, Any]] = {
        each: asdict(each) | {"peak_bytes": remote.peak_memory("warm_up", seconds * min(stretch, 1)), "turns": []}
        for each, remote in remotes.items()
    }
    for number in range(effort.rounds):
        progress(f"{heat}: throughput, round {number + 1} of {effort.rounds}")
        _read_through(stored)
        for each in list(remotes)[:: -1 if number % 2 else 1]:  # to and fro, so that a drift favours nobody
            # One of two workers may be ahead at either end.
            results[each]["turns"].append(remotes[each].turn(seconds * stretch * max(each.workers, 1)))
    return {each.label: result for each, result in results.items()}


def _read_through(paths: list[Path]) -> None:
    """Some systems drop the pages that rest for minutes."""
    for path in filter(Path.is_file, paths):
        with path.open("rb", buffering=0) as file:
            while file.read(2**20):
                pass
