"""The file of saved states: one row for each claim and question, in NumPy's npz format."""

from pathlib import Path

import numpy as np

VERSION = 1
FILE = Path(__file__).with_name("states.npz")


def save(rows: list[dict], model: str, layers: np.ndarray, path: Path = FILE) -> None:
    """Store each state as 8-bit steps from the mean, in a unit for each dimension, since a few dimensions are huge."""
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    states = columns.pop("states")  # [claims, depths, width]
    centre = states.mean(0)
    unit = np.abs(states - centre).max(0).clip(1e-6) / 127
    steps = np.round((states - centre) / unit).astype(np.int8)
    np.savez_compressed(
        path, version=VERSION, model=model, layers=layers, steps=steps, centre=centre, unit=unit, **columns
    )


def load(path: Path = FILE) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        columns = dict(file)
    if columns["version"] != VERSION:
        raise ValueError(f"{path} has version {columns['version']}, and this code reads {VERSION}. Pack it again.")
    columns["states"] = columns.pop("steps") * columns.pop("unit") + columns.pop("centre")
    return columns
