"""Paths and atomic writes, on a file system or a bucket."""

import os
import uuid

from etils import epath


def resolve_path(name: str | os.PathLike[str]) -> epath.Path:
    """Absolute, as Orbax requires. Addresses such as `gs://…` stay as they are."""
    name = os.fspath(name)
    return epath.Path(name if "://" in name else os.path.abspath(os.path.expanduser(name)))


def write_atomically(path: epath.Path, content: bytes) -> None:
    """A kill, or a concurrent writer, leaves the old file or a complete new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    partial.write_bytes(content)
    partial.replace(path)
