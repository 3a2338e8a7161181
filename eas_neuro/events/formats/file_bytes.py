"""Reading a recording's bytes, from the disk or from a copy in memory."""

import stat
from pathlib import Path

# Larger files take so long to decode that opening them again costs nothing.
_MOST_KEPT_BYTES = 1 << 22


class FileBytes:
    """A file that is not held open between reads. With `keep`, a small one is read only once.

    Attributes:
        path: The file.
        size: Its length in bytes.
        is_regular: Whether it is a file, and not a folder, a pipe or a device.
    """

    def __init__(self, path: Path, keep: bool = False) -> None:
        status = path.stat()
        self.path, self.size, self.is_regular = path, status.st_size, stat.S_ISREG(status.st_mode)
        self._content: bytes | None = None
        if keep and self.is_regular and self.size <= _MOST_KEPT_BYTES:
            with path.open("rb", buffering=0) as file:
                self._content = file.read()

    def read(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes from `offset` on."""
        if self._content is not None:
            return self._content[offset : offset + count]
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(max(min(count, self.size - offset), 0))
