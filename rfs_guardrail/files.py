"""What all stored formats share."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from rfs_guardrail.errors import InputError


def write_whole(path: Path, content: bytes) -> None:
    """A kill leaves the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    finally:
        if draft.exists():
            draft.unlink()


def check_version(path: str | Path, kind: str, found: object, known: int) -> None:
    if not str(found).isdigit():
        raise InputError(f"{path} is not an rfs-guardrail {kind} file: it has no format version. Check the path.")
    if int(str(found)) > known:
        raise InputError(f"{path} has {kind} format {found}; this release reads up to {known}. Upgrade rfs-guardrail.")
