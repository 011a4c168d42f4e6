"""A training run's progress on disk, so that an interrupted one ends with the weights of an unbroken one."""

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
_WORK_PER_SAVE = 50  # large weights on a slow drive are saved less often


class Checkpoint:
    """An optimizer's weights and moments, torch's random state, and `notes` that fit in JSON.

    With no `file`, nothing is kept.
    """

    def __init__(self, file: Path | None, optimizer: torch.optim.Optimizer) -> None:
        self.file, self.optimizer = file, optimizer
        self.step = 0
        self.notes: dict[str, Any] = {}
        self._weights: list[Tensor] = [weight for group in optimizer.param_groups for weight in group["params"]]
        self._device = self._weights[0].device
        self._due = time.monotonic() + LEAST_SECONDS

    def resume(self) -> None:
        """Go back to the last save, if there is one."""
        if not self.file or not self.file.exists():
            return
        try:
            with safe_open(self.file, "pt") as saved:
                tensors = {name: saved.get_tensor(name).clone() for name in saved.keys()}  # noqa: SIM118
                self.step, self.notes = json.loads(saved.metadata()["progress"])
        except SafetensorError as error:
            warnings.warn(f"{self.file.name} is damaged ({error}), so training starts again", stacklevel=2)
            return
        torch.set_rng_state(tensors.pop("random cpu"))
        on_gpu = {kind: tensors.pop(f"random {kind}", None) for kind in ("cuda", "mps")}
        if (state := on_gpu.get(self._device.type)) is not None:
            torch.get_device_module(self._device).set_rng_state(state, self._device)
        moments: dict[int, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            kind, place = name.split()
            if kind == "weight":
                self._weights[int(place)].data.copy_(tensor)
            else:
                moments.setdefault(int(place), {})[kind] = tensor
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})

    def save_if_due(self) -> None:
        """Call it between steps. A save that fails costs only the chance to resume."""
        if not self.file or (start := time.monotonic()) < self._due:
            return
        draft = Path(f"{self.file}.draft")
        try:
            save_file(self._tensors(), draft, {"progress": json.dumps([self.step, self.notes])})
            with draft.open("r+b") as written:  # on the disk before it replaces the last good save
                os.fsync(written.fileno())
            draft.replace(self.file)
        except (OSError, SafetensorError) as error:
            with suppress(OSError):
                draft.unlink()
            warnings.warn(f"training goes on, but cannot save its progress: {error}", stacklevel=2)
        now = time.monotonic()
        self._due = now + max(LEAST_SECONDS, _WORK_PER_SAVE * (now - start))

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {"random cpu": torch.get_rng_state()}
        if self._device.type != "cpu":
            tensors[f"random {self._device.type}"] = torch.get_device_module(self._device).get_rng_state(self._device)
        for place, weight in enumerate(self._weights):
            parts = {"weight": weight, **self.optimizer.state.get(weight, {})}
            tensors |= {f"{kind} {place}": each.detach().contiguous() for kind, each in parts.items()}
        return tensors
