"""Which weights, data and lexicons made a record, and which stored records belong together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..data import Data, lexicons
from ..experiments.base import Experiment
from ..serving import adapters
from ..serving.versions import version_at_hand
from ..support.keys import describe, digest, fingerprint, parts, revisions
from ..victims import Victim
from ..victims.store import weights
from .records import Log


class Input(NamedTuple):
    """Something that can change under its name."""

    name: str
    fingerprint: Callable[[], str | None]  # may train or download
    at_hand: bool  # True if it needs neither


def inputs(experiment: Experiment) -> Iterator[Input]:
    for part in parts(experiment):
        if isinstance(part, Victim):
            yield from _victim_inputs(part)
        elif isinstance(part, Data):
            yield _data_input(part)
        yield from map(_lexicon_input, getattr(part, "word_lists", ()))
    for name, revision in revisions(experiment).items():
        yield Input(name, partial(str, revision), True)


def model_versions(experiment: Experiment) -> dict[str, str]:
    """The versions that this machine holds of the models that are used as published."""
    versions = ((victim, version_at_hand(victim.model)) for victim in _victims(experiment) if not victim.data)
    return {weights_name(victim): version for victim, version in versions if version}


def is_current(log: Log, experiment: Experiment) -> bool:
    """Whether it can be taken without a look at the weights: no revision or model is known to have moved since."""
    if {name: value for name, value in log.made_by.items() if name.startswith("revision ")} != revisions(experiment):
        return False
    here = model_versions(experiment)
    for victim in _victims(experiment):
        name = weights_name(victim)
        noted = {run["models"][name] for run in log.runs if name in run.get("models", ())}
        # A run that noted no version is trusted, except with an adapter, whose base it never looked at.
        if (
            name in here
            and here[name] not in noted
            and (noted or adapters.at_hand(victim.model, "adapter_config.json"))
        ):
            return False
    return True


def fingerprints(experiments: Iterable[Experiment], only_at_hand: bool = False) -> dict[str, str]:
    needed = {each.name: each for experiment in experiments for each in inputs(experiment)}
    # Weights come last, so that a missing corpus is reported before any training.
    ordered = sorted(needed.values(), key=lambda each: each.name.startswith("weights"))
    return {each.name: str(each.fingerprint()) for each in ordered if each.at_hand or not only_at_hand}


def families(experiments: Sequence[Experiment]) -> list[list[Experiment]]:
    """Group the experiments that share a victim, directly or through a transfer between two."""
    groups: list[tuple[set[str], list[Experiment]]] = []
    for experiment in experiments:
        victims = set(map(digest, _victims(experiment)))
        joined = [group for group in groups if group[0] & victims]
        groups = [group for group in groups if not group[0] & victims]
        members = [member for _, each in joined for member in each]
        groups.append((victims.union(*(each for each, _ in joined)), [*members, experiment]))
    return [members for _, members in groups]


def agreeing(choices: Sequence[Sequence[Log]], settled: Mapping[str, str]) -> list[Log] | None:
    """One log from each list, such that no name has two fingerprints."""
    if not choices:
        return []
    for log in choices[0]:
        fits = all(settled.get(name, value) == value for name, value in log.made_by.items())
        if fits and (rest := agreeing(choices[1:], {**settled, **log.made_by})) is not None:
            return [log, *rest]
    return None


def weights_name(victim: Victim) -> str:
    return f"weights {'folder' if victim.is_folder else victim.name}-{digest(victim)}"


def _victims(experiment: Experiment) -> list[Victim]:
    return [each.victim for each in (experiment, experiment.source) if each]


def _victim_inputs(victim: Victim) -> Iterator[Input]:
    yield Input(weights_name(victim), lambda: fingerprint(weights(victim)), False)
    if victim.is_folder:
        name = describe(victim)["model"]
        yield Input(name, lambda: name.removeprefix("folder "), True)


def _data_input(data: Data) -> Input:
    return Input(f"data {data.name}/{data.split}/{data.max_words or 'all'}", data.fingerprint, data.is_local)


def _lexicon_input(name: str) -> Input:
    return Input(f"lexicon {name}", partial(lexicons.fingerprint, name), bool(lexicons.local_file(name)))
