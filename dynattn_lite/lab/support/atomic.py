"""Writing that a crash cannot leave half done."""

from pathlib import Path
from tempfile import TemporaryDirectory


def write(path: Path, content: bytes) -> None:
    """The file appears whole, or keeps what it held."""
    with TemporaryDirectory(dir=path.parent, prefix=".") as drafts:
        draft = Path(drafts, path.name)
        draft.write_bytes(content)
        draft.replace(path)
