"""A victim's published records as one file. Unpacked with tar, it is an ordinary folder of records."""

import io
import tarfile
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from ..support import atomic

SUFFIX = ".tar.xz"


def victims(folder: Path) -> list[str]:
    return sorted(path.name.removesuffix(SUFFIX) for path in folder.glob(f"*{SUFFIX}"))


def read(folder: Path, victim: str) -> Mapping[str, bytes]:
    """Each file's content, under its path within a folder of records."""
    path = folder / f"{victim}{SUFFIX}"
    if not path.exists():
        return {}
    about = path.stat()
    return _unpacked(path, (about.st_ino, about.st_ctime_ns))


def write(folder: Path, victim: str, files: Mapping[str, bytes]) -> None:
    """The same files always make the same bytes. With no files, the pack is deleted."""
    path = folder / f"{victim}{SUFFIX}"
    if not files:
        path.unlink(missing_ok=True)
        return
    if files == read(folder, victim):
        return
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        for name, content in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    folder.mkdir(parents=True, exist_ok=True)
    atomic.write(path, packed.getvalue())


@lru_cache(maxsize=32)
def _unpacked(path: Path, _stamp: tuple[int, int]) -> dict[str, bytes]:
    with tarfile.open(path, "r:xz") as archive:
        return {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
