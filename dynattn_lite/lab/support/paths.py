"""Where the lab finds its own files, the user's corpora and its cache."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]


def bundled(*parts: str) -> Path:
    """A path under ``data`` or ``notebooks``, which a wheel carries inside the package."""
    root = _PACKAGE / "bundled"
    return (root if root.is_dir() else _PACKAGE.parent).joinpath(*parts)


def user_file(name: str) -> Path | None:
    """The file of this name in DYNATTN_DATA_DIR, if there is one."""
    folder = os.environ.get("DYNATTN_DATA_DIR")
    if not folder:
        return None
    if not Path(folder).expanduser().is_dir():
        raise FileNotFoundError(f"DYNATTN_DATA_DIR is {folder!r}, which is not a folder")
    path = Path(folder).expanduser().resolve() / name
    return path if path.exists() else None


def cache(*parts: str) -> Path:
    root = os.environ.get("DYNATTN_CACHE_DIR") or Path.home() / ".cache" / "dynattn-lite"
    return Path(root).expanduser().resolve().joinpath(*parts)
