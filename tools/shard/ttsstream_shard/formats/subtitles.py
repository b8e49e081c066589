"""Subtitle files as the source, which pick their recordings from the folder that they lie in."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from ttsstream.errors import DataError, DeniedError
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.files import AUDIO_EXTENSIONS, drop_originals, is_audio
from ttsstream_shard.corpus.filesystem import absolute, is_file, is_pattern, is_web, names_in, walk
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes
from ttsstream_shard.corpus.spec import Spec
from ttsstream_shard.corpus.subtitles import Subtitles, is_subtitles, list_stems
from ttsstream_shard.corpus.transcripts import Transcripts
from ttsstream_shard.formats.folder import ClipFolder


class SubtitleFiles(ClipFolder):
    """An `.srt` or `.vtt` subtitle file beside a long recording. Each cue becomes one utterance.

    ```text
    1
    00:00:01,200 --> 00:00:03,500
    [Ann]: Hello there.
    ```

    As the source, give the subtitle file, or a pattern such as `'talks/*.srt'`. The converter finds the recording by
    its name: `talk.srt`, `talk.en.vtt` and `talk.mp3.srt` all belong to `talk.mp3`. A file `talk.json` can give the
    recording's labels.

    If you give a [folder](#folder) as the source, its subtitles are used too. But a recording of up to 600 seconds that
    also has a transcript stays whole, and gets that transcript.

    **Speakers.** A cue that starts with `<v Ann>`, `[Ann]:` or `Speaker 1:` names its speaker. `ANN:` counts as a
    speaker if it occurs more than once. `Ann Lee:` counts as a speaker if most cues begin in that way. A numbered
    speaker belongs to one recording, so `[SPEAKER_00]:` in `talk.srt` becomes the speaker `talk-SPEAKER_00`. If only
    some cues name a speaker, the other cues are rejected unless you pass `--speaker`.

    **What is removed.** The converter removes markup and codes such as `{y:i}`. It also removes descriptions of sounds,
    which are any text in square brackets, and text in parentheses before or after a sentence. A cue that has nothing
    else, or has only a song, is left out.

    **What is rejected.** A cue is rejected if it overlaps another cue, or if it has two voices, as when each line
    starts with a dash. A cue is also rejected if its spoken words are uncertain. That is the case if it has parentheses
    inside a sentence, `[inaudible]` or sung words, or if it starts with a name and a colon while few other cues do.

    Rolling captions, such as YouTube's automatic captions, are refused. Several subtitle files for one recording are
    refused too, unless they have the same cues.
    """

    @staticmethod
    def matches(spec: Spec) -> bool:
        return is_subtitles(without_secrets(spec.path)) and is_file(spec.path)

    @staticmethod
    def takes_all(paths: Sequence[str]) -> bool:
        return all(map(is_subtitles, paths))

    @cached_property
    def _root(self) -> str:
        return super()._root if is_pattern(self.spec.path) else os.path.dirname(absolute(self.spec.path))

    @cached_property
    def _tree(self) -> dict[str, list[str]]:
        if not is_web(self._root):
            return dict(walk(self._root)) if is_pattern(self.spec.path) else {"": names_in(self._root)[1]}
        stems = [stem for file in self._chosen for stem in list_stems(file)]  # a web server lists no folders
        tried = [stem + ending for stem in stems for ending in (*AUDIO_EXTENSIONS, ".mp4", ".json")]
        return {"": [name for name in (*filter(is_audio, stems), *tried) if self._is_served(name)]}

    @cached_property
    def _chosen(self) -> list[str]:
        return super()._chosen if is_pattern(self.spec.path) else [os.path.basename(self.spec.path)]

    @cached_property
    def _names(self) -> list[str]:
        return sorted(self._subtitles.files)

    @cached_property
    def _transcripts(self) -> Transcripts:
        return Transcripts(self._root, {}, [], None)

    @cached_property
    def _subtitles(self) -> Subtitles:
        recordings = drop_originals(list(filter(is_audio, self._files)), self._transcripts.file_of)
        return Subtitles(self._root, self._chosen, recordings, self.spec.encoding)

    def _is_served(self, name: str) -> bool:
        with suppress(DeniedError):  # as some servers answer for any missing file
            return is_file(f"{self._root}/{name}")
        return False

    def _account_for_other_files(self, notes: Notes, source: str) -> Iterator[Rejection]:
        self._subtitles.note_unpaired(notes)
        return iter(())

    def _refusal(self) -> DataError:
        return DataError(
            f"{without_secrets(self.spec.path)} has no recording beside it. Give the recording and its subtitles one "
            "name and one folder, as in talk.mp3 and talk.srt."
        )
