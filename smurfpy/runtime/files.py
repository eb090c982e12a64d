"""The atomic write that every output file goes through."""

import os
import shutil
import uuid
from pathlib import Path

from smurfpy.exceptions import StorageError


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace `path` with `content`. After a failure or a crash, the old file is intact."""
    target = Path(path).expanduser().resolve()  # a symbolic link keeps pointing at its target
    exists = target.exists()
    if exists and not target.is_file():
        raise StorageError(f"{path} is not a regular file: name the file to write.")
    if exists and not os.access(target, os.W_OK):  # a rename ignores the file's permissions
        raise PermissionError(f"{path} is read-only: make it writable, or pass another path.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no directory {target.parent} to write {target.name} in.")
    temporary_path = target.with_name(f".smurfpy-{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if exists:
                shutil.copymode(target, temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
