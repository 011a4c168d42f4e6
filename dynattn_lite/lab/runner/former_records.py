"""Records whose key holds the path of a model's folder, as it once did, and not its content."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..experiments.base import Experiment
from ..support.keys import digest, fingerprint


class Former(NamedTuple):
    path: Path
    settings: dict[str, Any]  # as the file has them
    made_by: dict[str, str]  # as it would be written today


def former_files(experiment: Experiment, folder: Path) -> list[Former]:
    """The experiment's files, wherever the same model lay then.

    Each path had draws of its own, so only one path's count, and a follow-up goes with its attack's.
    """
    found = list(_matches(experiment, folder))
    if found and experiment.source:
        attacks = [each.settings for each in former_files(experiment.source, folder)]
        return [each for each in found if each.settings["attack"] in attacks]
    largest = max(found, key=lambda each: each.path.stat().st_size, default=None)
    return [each for each in found if largest and each.settings == largest.settings]


def paths_in(folder: Path) -> set[str]:
    """Where the models of a folder's records lay."""
    return {path for _, run in _first_runs(folder, "*") for path in _models(run)}


def _matches(experiment: Experiment, folder: Path) -> Iterator[Former]:
    victims = {experiment.victim, (experiment.source or experiment).victim}
    local = [victim for victim in victims if victim.is_folder]
    for path, run in _first_runs(folder, experiment.name) if local else ():
        models = _models(run)
        contents = {fingerprint(Path(victim.model)): victim.stand_ins()["model"] for victim in local if models}
        today = {model: contents[content] for model, content in models.items() if content in contents}
        if not today:
            continue
        weights: dict[str, str] = {}
        if digest(_translated(run["experiment"], today, weights)) == digest(experiment):
            made_by = {
                weights.get(name.rpartition("-")[2], name): value
                for name, value in run["made_by"].items()
                if not name.startswith("folder ")
            }
            made_by |= {name: name.removeprefix("folder ") for name in today.values()}
            if not any(folder.glob(f"*/*-{digest(experiment)}-{digest(sorted(made_by.items()))}.jsonl")):
                yield Former(path, run["experiment"], made_by)


def _translated(settings: Any, today: dict[str, str], weights: dict[str, str]) -> Any:
    """The settings with each path replaced. `weights` gains the new name for each victim's old key."""
    if not isinstance(settings, dict):
        return settings
    if settings.get("model") in today:
        victim = settings | {"model": today[settings["model"]]}
        weights[digest(settings)] = f"weights folder-{digest(victim)}"
        return victim
    return {name: _translated(value, today, weights) for name, value in settings.items()}


def _models(run: dict[str, Any]) -> dict[str, str]:
    named = ((name.removeprefix("folder "), value) for name, value in run["made_by"].items() if name[:7] == "folder ")
    return {path: content for path, content in named if path != content}


def _first_runs(folder: Path, name: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in sorted(folder.glob(f"*/{name}-*.jsonl")):
        with path.open("rb") as stream:
            for raw in stream:
                with suppress(ValueError):  # cut off by a crash
                    if isinstance(line := json.loads(raw), dict) and "made_by" in line:
                        yield path, line
                        break
