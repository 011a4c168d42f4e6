"""An output folder, which belongs to one kind of run, one model, one set of texts and one attack."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from ..serving.versions import version_of
from ..support.atomic import write
from ..support.keys import digest
from .duel import Duel
from .inputs import Inputs

FORMAT = 2  # of audit.json
IDENTITY = "audit.json"
OUTPUTS = ("report.html", "summary.json", "adversarial.csv")
_OURS = (*OUTPUTS, "records", "notebooks")
_EARLIER = "format-1"


def identity(kind: str, inputs: Inputs, duel: Duel) -> dict[str, Any]:
    """What no run may change. The number of attacked texts is free."""
    victim = duel.before.victim
    return {
        "kind": kind,
        "model": digest(victim, version_of(victim.model)),
        "data": digest(sorted(inputs.texts())),
        "attack": digest(duel.recipe),
        "seed": duel.seed,
    }


@contextmanager
def claimed(out: Path, identity: Mapping[str, Any]) -> Iterator[None]:
    """Mark the folder as this run's, unless it holds another. A run that measured nothing leaves it free."""
    if out.exists() and not out.is_dir():
        raise ValueError(f"the output folder {out} is a file: choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".lock"):
        if (out / IDENTITY).exists():
            _resume(out, identity)
        elif _our_files(out):
            raise ValueError(f"{out} holds another run's {_our_files(out)[0]}: choose another --out")
        else:
            _mark(out, identity)
    try:
        yield
    finally:
        if not _our_files(out):
            (out / IDENTITY).unlink(missing_ok=True)


def holds_a_full_audit(out: Path) -> bool:
    stored = _read(out / IDENTITY)
    return "attack" in stored and stored.get("kind", "full") == "full"


def report_place(out: Path, most: int) -> Path:
    """Where under `out` an audit of at most so many texts is written, so that it replaces no larger one."""
    summary = _read(out / "summary.json")
    earlier = summary.get("n_at_most", summary.get("n"))
    # An audit of format 1 has a copy of its own, and its figures, which lack the classes, should not stay in front.
    if isinstance(earlier, int) and earlier > most and "exposure" in summary:
        return Path(f"n{most}")
    return Path()


def _resume(out: Path, identity: Mapping[str, Any]) -> None:
    stored = _read(out / IDENTITY)
    if not isinstance(stored.get("format"), int):
        raise ValueError(f"{out} holds an {IDENTITY} that is no audit's: choose another --out")
    if stored["format"] > FORMAT:
        raise ValueError(f"{out} holds an audit of format {stored['format']}: upgrade dynattn-lite to resume it")
    if stored["format"] == 1:
        # It named no kind for a full audit, and attacked every class. Its attack is measured again, so any will do.
        stored = {"kind": "full", "classes": []} | stored | {"attack": identity["attack"]}
    different = [name for name in identity if stored.get(name) != identity[name]]
    if "kind" in different:
        different = ["kind"]
    if different:
        raise ValueError(
            f"{out} holds another run, which differs in its {' and '.join(different)}: choose another --out"
        )
    if stored["format"] == 1:
        _keep_earlier_outputs(out)
        _mark(out, identity)


def _keep_earlier_outputs(out: Path) -> None:
    """Copy the reports of format 1 aside, since new ones will replace them. Its records stay where they are."""
    if (out / _EARLIER).exists():
        return
    with TemporaryDirectory(dir=out, prefix=".") as drafts:
        for name in (IDENTITY, *OUTPUTS):
            for file in [*out.glob(name), *out.glob(f"n[0-9]*/{name}")]:
                copy = Path(drafts, _EARLIER, file.relative_to(out))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        Path(drafts, _EARLIER).rename(out / _EARLIER)


def _mark(out: Path, identity: Mapping[str, Any]) -> None:
    write(out / IDENTITY, json.dumps({"format": FORMAT, **identity}, indent=2).encode())


def _our_files(out: Path) -> list[str]:
    return [name for name in _OURS if (out / name).exists()]


def _read(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(file.read_bytes()))
    return {}
