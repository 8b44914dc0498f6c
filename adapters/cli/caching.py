"""The `cache` command, which shows and clears the converted weights on disk."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from rich.filesize import decimal
from typer import Argument, Option

from rfs_guardrail.errors import InputError


def cache(
    model: Annotated[
        str | None,
        Argument(metavar="[MODEL]", help="A model's name or folder, or its name in the list."),
    ] = None,
    *,
    clear: Annotated[bool, Option("--clear", help="Delete them. Running processes are not affected.")] = False,
) -> None:
    """Show or clear the weights that were converted to int8, and kept for a quicker start."""
    from rfs_guardrail.model.weight_cache import cache_root, folder_of

    root = cache_root()
    folders = sorted(folder for folder in root.glob("*") if folder.is_dir())
    if model is not None:
        folders = [folder for folder in folders if folder == folder_of(model) or folder.name == model]
        if not folders:
            raise InputError(f"No converted weights of {model!r} are kept. `rfs-guard cache` lists those that are.")
    if not folders:
        print(f"No converted weights are kept in {root}.")
        return
    print(f"Deleted from {root}:" if clear else f"Kept in {root}:")
    for folder in folders:
        size = _size_of(folder)
        if clear:
            _delete(folder)
        print(f"{decimal(size):>10}  {folder.name}")


def _size_of(folder: Path) -> int:
    size = 0
    for file in folder.glob("*"):
        with suppress(FileNotFoundError):  # another process is at work here
            size += file.stat().st_size
    return size


def _delete(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except OSError as error:
        remedy = "Check that you may write there, and that no model is starting"
        raise InputError(f"Cannot delete {folder}: {error.strerror or error}. {remedy}.") from error
