"""`metrics.jsonl` and the TensorBoard curves."""

import json
from pathlib import Path
from typing import Any

from anyway_jax import atomic
from anyway_jax.errors import InputError, RunError

FORMAT = 1


class MetricsLog:
    """Appends one line per log point or validation, and mirrors it for TensorBoard."""

    def __init__(self, folder: Path, resumed_at: int) -> None:
        """Drops what was logged after `resumed_at`: those steps are about to be made again."""
        self._path, self._curves_folder = folder / "metrics.jsonl", folder / "tensorboard"
        self._resumed_at = resumed_at
        self._curves: Any = None
        kept = [row for row in read_metrics(self._path) if 0 < row["step"] <= resumed_at]
        atomic.write_text(self._path, "".join(json.dumps(row) + "\n" for row in kept))

    def write(self, step: int, split: str, values: dict[str, float]) -> None:
        """Logs the values of "train" or "val" at a step."""
        row = {"format": FORMAT, "step": step, "split": split, **values}
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(row) + "\n")
            if self._curves is None:
                from tensorboardX import SummaryWriter

                self._curves = SummaryWriter(
                    str(self._curves_folder), purge_step=self._resumed_at + 1
                )
        except OSError as error:
            raise RunError(f"Could not log step {step} in {self._path.parent}: {error}.") from error
        for name, value in values.items():
            self._curves.add_scalar(f"{split}/{name}", value, step)
        self._curves.flush()

    def close(self) -> None:
        """Finishes the TensorBoard file."""
        if self._curves is not None:
            self._curves.close()


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The rows of a `metrics.jsonl`, without any line that a crash cut short."""
    if not path.exists():
        return []
    rows = []
    for line in path.read_bytes().splitlines():
        try:
            rows.append(json.loads(line))
        except ValueError:
            continue
    rows = [row for row in rows if isinstance(row, dict) and "step" in row]
    if any(isinstance(row.get("format"), int) and row["format"] > FORMAT for row in rows):
        raise InputError(f"{path} has a format above {FORMAT}, from a later anyway_jax. Upgrade.")
    return rows
