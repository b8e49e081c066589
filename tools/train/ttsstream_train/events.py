"""TensorBoard's view of a run: the log's numbers, and an alignment, mels and audio from each validation."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream import Frontend, SettingsError
from ttsstream.cli.console import say
from ttsstream.cli.vocoders import GRIFFIN_LIM, Vocoder
from ttsstream.errors import import_extra
from ttsstream_train.folder import GrowingFile
from ttsstream_train.measures import Example

FILE_BYTES = 2**22  # in a bucket, after which the next file starts
AUDIO_FRAMES = 1000  # the other ranks wait for Griffin-Lim


class Events:
    """Writes TensorBoard's event files. SummaryWriter would reach a bucket without our retries, if at all."""

    def __init__(self, output: str, step: int, frontend: Frontend) -> None:
        import_extra("PIL", "tensorboard", "--tensorboard")
        self._summary = import_extra("torch.utils.tensorboard.summary", "tensorboard", "--tensorboard")
        self._output, self._is_first = output.rstrip("/"), True
        try:
            self._vocoder: Vocoder | None = Vocoder(GRIFFIN_LIM, frontend.recipe)
        except SettingsError as error:
            say(f"warning: TensorBoard gets no audio. {error}")
            self._vocoder = None
        self._start_file()
        self._write(step + 1, session_log={"status": "START"})  # TensorBoard then drops the steps that are taken again

    def add(self, row: Mapping[str, Any]) -> None:
        values = [
            {"tag": f"val/{name[4:]}" if name.startswith("val_") else f"train/{name}", "simple_value": value}
            for name, value in row.items()
            if name != "step" and isinstance(value, int | float)
        ]
        self._write(row["step"], summary={"value": values})
        if len(self._file.resent) > FILE_BYTES and self._file.flush():
            self._start_file()

    def example(self, step: int, example: Example) -> None:
        """Write an utterance's alignment, mel and audio. The true mel and its audio go in once for each start."""
        mels = {"spoken": example.spoken_mel} | ({"true": example.true_mel} if self._is_first else {})
        self._is_first = False
        self._image(step, "alignment", example.alignment.T)
        for name, mel in mels.items():
            if np.isfinite(mel).all():
                self._image(step, f"mel/{name}", mel)
                if self._vocoder:
                    audio, rate = self._vocoder(mel[:, :AUDIO_FRAMES]), self._vocoder.sample_rate
                    self._write(step, summary=self._summary.audio(f"audio/{name}", audio, rate))

    def flush(self) -> None:
        self._file.flush()

    def _image(self, step: int, tag: str, values: NDArray[np.float32]) -> None:
        shades = (values - values.min()) / max(np.ptp(values), 1e-6)
        self._write(step, summary=self._summary.image(tag, shades[::-1], dataformats="HW"))

    def _start_file(self) -> None:
        self._file = GrowingFile(f"{self._output}/tensorboard/events.out.tfevents.{time.time():.6f}")
        self._write(0, file_version="brain.Event:2")

    def _write(self, step: int, **content: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        RecordWriter(self._file).write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
