"""A training run's progress on disk, so that an interrupted run ends with the weights of an unbroken one."""

import json
import os
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

LEAST_SECONDS = 60.0  # between saves
_WORK_PER_SAVE = 50  # seconds of training for each second of saving, so that a slow drive gets fewer saves


class Checkpoint:
    """An optimizer's weights and moments, torch's random state, and `notes` that fit in JSON.

    With no `file`, nothing is kept. A file that was saved under another `run_id` is not resumed.
    """

    def __init__(self, file: Path | None, optimizer: torch.optim.Optimizer, run_id: str = "") -> None:
        self.file = file
        self.step = 0
        self.notes: dict[str, Any] = {}
        self._optimizer = optimizer
        self._run_id = run_id
        self._weights: list[Tensor] = optimizer.param_groups[0]["params"]
        self._device = self._weights[0].device
        self._due = time.monotonic() + LEAST_SECONDS

    def resume(self) -> None:
        """Go back to the last save, if there is one."""
        if not self.file or not self.file.exists():
            return
        draft = _draft_of(self.file)
        if self.file.stat().st_size == 0 and draft.is_file():  # killed between the last two steps of a save
            draft.replace(self.file)
        try:
            with safe_open(self.file, "pt") as saved:
                metadata = saved.metadata()
                tensors = {name: saved.get_tensor(name).clone() for name in saved.keys()}  # noqa: SIM118
        except SafetensorError as error:
            warnings.warn(f"{self.file.name} is damaged ({error}), so training starts again", stacklevel=2)
            return
        if metadata.get("run", "") != self._run_id:
            message = f"{self.file.name} comes from other weights, texts or settings, so training starts again"
            warnings.warn(message, stacklevel=2)
            return
        self.step, self.notes = json.loads(metadata["progress"])
        self._restore(tensors)

    def save_if_due(self) -> None:
        """Call it between steps. A save that fails costs only the chance to resume."""
        start = time.monotonic()
        if not self.file or start < self._due:
            return
        try:
            self._save(self.file)
        except (OSError, SafetensorError) as error:
            with suppress(OSError):
                _discard(_draft_of(self.file))
            warnings.warn(f"training goes on, but cannot save its progress: {error}", stacklevel=2)
        end = time.monotonic()
        self._due = end + max(LEAST_SECONDS, _WORK_PER_SAVE * (end - start))

    def _save(self, file: Path) -> None:
        draft = _draft_of(file)
        _discard(draft)
        save_file(self._tensors(), draft, {"progress": json.dumps([self.step, self.notes]), "run": self._run_id})
        with draft.open("r+b") as written:  # the new save must be on the disk before the last one is given up
            os.fsync(written.fileno())
        _empty(file)
        draft.replace(file)

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {"random cpu": torch.get_rng_state()}
        if self._device.type != "cpu":
            tensors[f"random {self._device.type}"] = torch.get_device_module(self._device).get_rng_state(self._device)
        for index, weight in enumerate(self._weights):
            parts = {"weight": weight, **self._optimizer.state.get(weight, {})}
            for kind, tensor in parts.items():
                tensors[f"{kind} {index}"] = tensor.detach().contiguous()
        return tensors

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            kind, which = name.split()
            if kind == "weight":
                self._weights[int(which)].data.copy_(tensor)
            elif kind != "random":
                moments.setdefault(int(which), {})[kind] = tensor
            elif which == "cpu":
                torch.set_rng_state(tensor)
            elif which == self._device.type:  # another kind of GPU's state is of no use here
                torch.get_device_module(self._device).set_rng_state(tensor, self._device)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})


def delete_checkpoint(file: Path) -> None:
    """Remove a run's checkpoint, and any half-written one."""
    _discard(file)
    _discard(_draft_of(file))


def _draft_of(file: Path) -> Path:
    return Path(f"{file}.draft")


def _discard(file: Path) -> None:
    _empty(file)
    file.unlink(missing_ok=True)


def _empty(file: Path) -> None:
    """Google Drive moves a deleted or replaced file to its bin, where it still counts against the owner's quota."""
    with suppress(FileNotFoundError):
        os.truncate(file, 0)
