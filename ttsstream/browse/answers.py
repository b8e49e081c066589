"""Answers: what the page can ask about a dataset, as JSON. It knows nothing of HTTP."""

from functools import lru_cache
from typing import Any

import numpy as np

from ttsstream.browse import commands, query
from ttsstream.browse.clips import Clips
from ttsstream.browse.differences import find_differences
from ttsstream.browse.folder import OutFolder, address_of
from ttsstream.browse.marks import IDENTITY, Marks, State
from ttsstream.browse.overview import Masks, Overview
from ttsstream.browse.table import Mask, Table
from ttsstream.data.mix import Mix
from ttsstream.data.open import open_snapshot
from ttsstream.errors import SettingsError, counted, some
from ttsstream.format.measures import ASR_TEXT

Json = dict[str, Any]


class Answers:
    """One version of a dataset, with its marks. Every method may block, and any thread may call it.

    `is_pinned` says that the user has chosen the version, which may then be an earlier one.
    """

    def __init__(self, mix: Mix, folder: OutFolder, *, is_pinned: bool = False) -> None:
        [self._dataset] = mix.members
        latest = open_snapshot(self._dataset.store) if is_pinned else self._dataset
        self._is_latest, self._stored_select = latest.version == mix.version, latest.recipe.select
        self.table = Table(mix)
        self._overview = Overview(self.table)
        self.marks = Marks(folder, self.table, None if self._is_latest else latest.catalog(*IDENTITY))
        self._clips = Clips(mix) if self._dataset.has_audio else None
        self._find_marked = lru_cache(maxsize=16)(self._find_marked_now)

    # Reading.

    def describe_dataset(self, _: query.Message) -> Json:
        address = address_of(self._dataset.store)
        return {
            "name": address.rpartition("/")[2],
            "address": address,
            "version": self._dataset.version,
            **self._overview.sum_up(self._overview.join({})),
            "is_writable": self._dataset.store.backend.can_publish,
            "has_audio": self._dataset.has_audio,
            "has_text": self._dataset.has_text,
            "labels": {name: len(labels.names) for name, labels in self.table.labels.items()},
            "numbers": self._overview.describe_numbers(),
            "texts": self.table.texts,
            "notes": self._list_notes(),
        }

    def list_page(self, request: query.PageRequest) -> Json:
        passes = self._overview.join(self._masks_for(request.filter))
        stop = request.start + request.count
        rows = self.table.page(np.flatnonzero(passes), request.sort, request.start, stop, descending=request.descending)
        return {
            **self._overview.sum_up(passes),
            "rows": [self.table.describe(row) for row in rows.tolist()],
            "marks": self.list_marks(query.RowsRequest(rows=tuple(rows.tolist()))),
        }

    def describe_overview(self, request: query.OverviewRequest) -> Json:
        return self._overview.describe(request, self._masks_for(request.filter))

    def describe_row(self, request: query.RowRequest) -> Json:
        """Return all of a row, with the differences between its text, as corrected, and its transcription."""
        described = self.table.describe(self.table.check_row(request.row), whole=True)
        values, correction = described["values"], self.marks.state.corrections.get(request.row)
        described["marks"], described["differences"] = self.list_marks(query.RowsRequest(rows=(request.row,))), None
        if self._dataset.has_text and isinstance(heard := values.get(ASR_TEXT), str):
            described["differences"] = find_differences(correction or values["text"], heard, values["language"])
        return described

    def render_clip(self, request: query.RowRequest) -> Json:
        self._dataset.require_audio("Listening")
        assert self._clips
        row = self.table.check_row(request.row)
        return self._clips.render({name: self.table.columns[name][row].as_py() for name in ("idx", "key", "audio")})

    def _masks_for(self, chosen: query.Filter) -> Masks:
        masks = self.table.masks_for(chosen)
        if chosen.marked:
            masks["marked", ""] = self._find_marked(chosen.marked, chosen.visit)
        return masks

    def _find_marked_now(self, kind: query.MarkKind, visit: int) -> Mask:
        return self.marks.state.find(kind)

    def _list_notes(self) -> list[str]:
        """Return what the user should know about this dataset, each with its fix."""
        notes = list(self.table.suspects.notes)
        if not self._dataset.has_text:
            notes.append("This dataset has no text, so there is none to correct.")
        if not self._is_latest:
            notes.append("This is an earlier version. Only clips that are the same in the latest one can be marked.")
        if keys := self.marks.overtaken:
            notes.append(
                f"These clips have changed since they were marked, so their marks are in no list: {some(keys)}."
            )
        return notes

    # Marking.

    def list_marks(self, request: query.RowsRequest) -> Json:
        """Return the counts of all marks, and for each of some rows whether it is to be removed, and its correction."""
        state, rows = self.marks.state, [row for row in request.rows if 0 <= row < self.table.size]
        return {
            "rows": [(row, bool(state.removed[row]), state.corrections.get(row)) for row in rows],
            "counts": {"removed": int(state.removed.sum()), "corrected": len(state.corrections)},
            "revision": state.revision,
        }

    def mark_row(self, request: query.Removal) -> Json:
        state = self.marks.set_removed(np.array([self.table.check_row(request.row)]), request.removed)
        return self._confirm(state, request)

    def mark_filter(self, request: query.BulkRemoval) -> Json:
        rows = np.flatnonzero(self._overview.join(self._masks_for(request.filter)))
        if len(rows) != request.count:
            raise SettingsError(
                f"The filter now has {counted(len(rows), 'clip')}, not {request.count:,}. Choose it again."
            )
        return self._confirm(self.marks.set_removed(rows, request.removed), request)

    def correct_text(self, request: query.Correction) -> Json:
        if not self._dataset.has_text:
            raise SettingsError("This dataset has no text, so there is none to correct.")
        return self._confirm(self.marks.correct(self.table.check_row(request.row), request.text), request)

    def undo(self, request: query.Undo) -> Json:
        return self._confirm(self.marks.undo(request.change), request)

    def _confirm(self, saved: State, request: query.RowsRequest) -> Json:
        """Return a change's number, which `undo` takes, and the marks of the rows that the page shows."""
        return {"change": saved.revision, "marks": self.list_marks(request)}

    # The commands.

    def save_lists(self, _: query.Message) -> Json:
        """Return the command that applies the marks, once the lists are known to hold them."""
        state, folder = self.marks.save(), self.marks.folder.path
        return {
            "command": commands.update_command(self._dataset.store, folder, state),
            "folder": str(folder),
            "removed": self._overview.sum_up(state.removed),
            "corrected": len(state.kept_corrections),
        }

    def describe_stored_filter(self, request: query.Filter) -> Json:
        """Return the command that stores a filter's ranges, and the rows that are within all bounds after it."""
        ranges = commands.merge_ranges(self._stored_select, request.ranges)
        masks = self.table.masks_for(query.Filter(ranges=tuple(ranges)))
        kept = self._overview.sum_up(self._overview.join(masks))
        return {
            "command": commands.filter_command(self._dataset.store, ranges) if ranges and kept["clips"] else None,
            "ranges": [each.model_dump() for each in ranges],
            "kept": kept,
        }
