"""The files of Benson, Abebe, Schaub, Jadbabaie and Kleinberg, PNAS 2018."""

import warnings
import zlib
from itertools import islice
from pathlib import Path

import numpy as np

from triton_powerset._task import Folder


def read_benson(folder: Folder) -> list[tuple[int, ...]]:
    """The edges of `NAME-nverts.txt` and `NAME-simplices.txt`, plain or gzipped, in file order."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"read_benson: {folder} is not a folder")
    names = {
        file.name.removesuffix(".gz").removesuffix("nverts.txt")
        for pattern in ("*nverts.txt", "*nverts.txt.gz")
        for file in folder.glob(pattern)
        if not file.name.startswith(".")
    }
    if len(names) > 1:
        listed = ", ".join(f"{name}nverts.txt" for name in sorted(names))
        raise ValueError(f"read_benson: {folder} holds {listed}. Give each hypergraph a folder")
    name = names.pop() if names else f"{folder.resolve().name}-"
    size_file, member_file = (
        _found(folder, f"{name}{part}.txt") for part in ("nverts", "simplices")
    )
    sizes, members = _integers(size_file), _integers(member_file)
    if min(sizes) < 0:
        raise ValueError(f"read_benson: {size_file} has the size {min(sizes)}, which is negative")
    if sum(sizes) != len(members):
        raise ValueError(
            f"read_benson: the sizes in {size_file} add up to {sum(sizes)}, but {member_file} "
            f"lists {len(members)} vertices. Is one of them cut short?"
        )
    remaining = iter(members)
    return [tuple(islice(remaining, size)) for size in sizes]


def _found(folder: Path, name: str) -> Path:
    for file in folder / name, folder / f"{name}.gz":
        if file.is_file():
            return file
    raise FileNotFoundError(f"read_benson: {folder / name} is missing, plain or as .gz")


def _integers(file: Path) -> list[int]:
    need = f"read_benson: {file} must have one integer on each line"
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):  # about an empty file
            column = np.loadtxt(file, np.int64, comments=None, ndmin=2, encoding="utf-8-sig")
    except (ValueError, UserWarning, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{need}, where the first is row 0: {error}") from error
    if column.shape[1] != 1:
        raise ValueError(f"{need}, but has {column.shape[1]}")
    return column[:, 0].tolist()
