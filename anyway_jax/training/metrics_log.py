"""`metrics.jsonl` and the TensorBoard curves."""

import contextlib
import json
import time
from pathlib import Path
from typing import Any

from anyway_jax import storage
from anyway_jax.errors import InputError, WriteError
from anyway_jax.progress import notice

FORMAT = 1


class MetricsLog:
    """Appends one line per log point or validation, and mirrors it for TensorBoard."""

    def __init__(self, folder: Path, resumed_at: int) -> None:
        """Drops what was logged after `resumed_at`: those steps are about to be made again."""
        self._path, self._curves_folder = folder / "metrics.jsonl", folder / "tensorboard"
        self._resumed_at = resumed_at
        self._curves: Any = None
        kept = [row for row in read_metrics(self._path) if resumed_at and row["step"] <= resumed_at]
        storage.write_text(self._path, "".join(json.dumps(row) + "\n" for row in kept))

    def write(self, step: int, split: str, values: dict[str, float]) -> None:
        """Logs the values of "train" or "val" at a step."""
        row = {"format": FORMAT, "step": step, "split": split, **values}
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(row) + "\n")
            self._draw(step, {f"{split}/{name}": value for name, value in values.items()})
        except OSError as error:
            where = f"the log of step {step} in {self._path.parent}"
            raise WriteError(error.errno, error.strerror, where) from error

    def _draw(self, step: int, values: dict[str, float]) -> None:
        # Not SummaryWriter: its thread dies of a full disk, and its queue then blocks for ever.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.summary import scalar

        if self._curves is None:
            self._curves_folder.mkdir(exist_ok=True)
            self._curves = EventsWriter(str(self._curves_folder / "events"))
            # TensorBoard then forgets what an earlier attempt logged from this step on.
            start = SessionLog(status=SessionLog.START)
            self._curves.write_event(Event(step=self._resumed_at + 1, session_log=start))
        for name, value in values.items():
            event = Event(wall_time=time.time(), step=step, summary=scalar(name, value))
            self._curves.write_event(event)
        self._curves.flush()

    def close(self) -> None:
        """Closes the TensorBoard file. A failure to write it has been raised already."""
        if self._curves is not None:
            with contextlib.suppress(OSError):
                self._curves.close()


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The rows of a `metrics.jsonl`, without any line that a crash cut short."""
    if not path.exists():
        return []
    rows, lines = [], path.read_bytes().splitlines()
    for number, line in enumerate(lines, 1):
        try:
            rows.append(json.loads(line))
        except ValueError:
            if line.strip() and number < len(lines):
                notice(f"Warning: line {number} of {path} is damaged, and is left out.")
    rows = [row for row in rows if isinstance(row, dict) and isinstance(row.get("step"), int)]
    if any(isinstance(row.get("format"), int) and row["format"] > FORMAT for row in rows):
        raise InputError(f"{path} has a format above {FORMAT}, from a later anyway_jax. Upgrade.")
    return rows
