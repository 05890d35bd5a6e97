"""SB3's TensorBoard output, made to write into the logger's own event file.

Once TensorBoard has seen a newer file in a folder, it never returns to the older one.
This module imports torch, so it is loaded only after the user has imported SB3.
"""

from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import TensorBoardOutputFormat
from torch.utils.tensorboard import FileWriter, SummaryWriter

from protorefine.logging.events import append_events


class SharedFileOutput(TensorBoardOutputFormat):
    def __init__(self, file: Path) -> None:
        self.writer, self._is_closed = _SummaryWriter(file), False


class _SummaryWriter(SummaryWriter):
    def __init__(self, file: Path) -> None:
        self._shared = _FileWriter(file)
        super().__init__(str(file.parent))

    def _get_file_writer(self) -> Any:
        self.file_writer = self._shared
        self.all_writers: Any = self.all_writers or {self._shared.get_logdir(): self._shared}
        return self._shared


class _FileWriter(FileWriter):
    def __init__(self, file: Path) -> None:
        self.event_writer = _EventWriter(file)


class _EventWriter:
    """Each event goes to disk at once, so there is nothing to flush or close."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def get_logdir(self) -> str:
        return str(self._file.parent)

    def add_event(self, event: Any) -> None:
        append_events(self._file, [event])

    def flush(self) -> None:
        pass

    close = reopen = flush
