"""An audit's output folder, which belongs to one model, one set of texts and one attack."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..support.atomic import write

FORMAT = 1
_IDENTITY = "audit.json"
_OURS = ("report.html", "summary.json", "adversarial.csv", "records", "notebooks")


@contextmanager
def claimed(out: Path, identity: Mapping[str, Any]) -> Iterator[None]:
    """Mark the folder as this audit's, unless it holds another run. An audit that measured nothing leaves it free."""
    _claim(out, identity)
    try:
        yield
    finally:
        if not any((out / name).exists() for name in _OURS):
            (out / _IDENTITY).unlink(missing_ok=True)


def holds_a_full_audit(out: Path) -> bool:
    """Only the default audit notes its kind."""
    stored = _read(out / _IDENTITY)
    return "attack" in stored and "kind" not in stored


def report_place(out: Path, most: int) -> Path:
    """Where under `out` an audit of at most so many texts is written, so that it replaces no larger one."""
    summary = _read(out / "summary.json")
    earlier = summary.get("n_at_most", summary.get("n"))
    return Path(f"n{most}") if isinstance(earlier, int) and earlier > most else Path()


def _read(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(file.read_bytes()))
    return {}


def _claim(out: Path, identity: Mapping[str, Any]) -> None:
    if out.exists() and not out.is_dir():
        raise ValueError(f"the output folder {out} is a file: choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".lock"):
        if not (out / _IDENTITY).exists():
            if found := [name for name in _OURS if (out / name).exists()]:
                raise ValueError(f"{out} holds another run's {found[0]}: choose another --out")
            write(out / _IDENTITY, json.dumps({"format": FORMAT, **identity}, indent=2).encode())
            return
    try:
        stored = dict(json.loads((out / _IDENTITY).read_bytes()))
        newer = stored["format"] > FORMAT
    except (ValueError, TypeError, KeyError):
        raise ValueError(f"{out} holds an {_IDENTITY} that is no audit's: choose another --out") from None
    if newer:
        raise ValueError(f"{out} holds an audit of format {stored['format']}: upgrade dynattn-lite to resume it")
    if different := [name for name in {**identity, "kind": None} if stored.get(name) != identity.get(name)]:
        raise ValueError(
            f"{out} holds another run, which differs in its {' and '.join(different)}: choose another --out"
        )
