"""Standard output and error in a form that cannot end the work."""

from collections.abc import Callable
from typing import IO, Any


class Forgiving:
    """A text stream that drops what cannot be written, and escapes what cannot be encoded.

    Attributes:
        failure: The latest reason why text was dropped, such as a closed pipe or a full disk.
    """

    def __init__(self, stream: IO[str]) -> None:
        self.stream = stream
        self.failure: OSError | None = None

    def write(self, text: str) -> int:
        encoding = getattr(self.stream, "encoding", None) or "utf-8"
        self._attempt(self.stream.write, text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        self._attempt(self.stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self.failure = error
