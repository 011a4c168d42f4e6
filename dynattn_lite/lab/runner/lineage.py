"""Which weights, data and lexicons made a record, and which stored records belong together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from ..data import Data, lexicons
from ..experiments.base import Experiment
from ..serving import adapters
from ..serving.versions import version_at_hand
from ..support.keys import describe, digest, fingerprint, parts, revisions
from ..victims import Victim, shipped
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
            name = f"data {part.name}/{part.split}/{part.max_words or 'all'}"
            yield Input(name, part.fingerprint, at_hand=part.is_local)
        for name in getattr(part, "word_lists", ()):
            yield Input(f"lexicon {name}", partial(lexicons.fingerprint, name), at_hand=bool(lexicons.local_file(name)))
    for name, revision in revisions(experiment).items():
        yield Input(name, partial(str, revision), at_hand=True)


def fingerprints(experiments: Iterable[Experiment], only_at_hand: bool = False) -> dict[str, str]:
    """The fingerprint of each of the experiments' inputs, by name."""
    every_input = chain.from_iterable(map(inputs, experiments))
    needed = {each.name: each for each in every_input if each.at_hand or not only_at_hand}
    # Weights come last, so that a missing corpus is reported before any training.
    names = sorted(needed, key=lambda name: name.startswith("weights"))
    return {name: str(needed[name].fingerprint()) for name in names}


def model_versions(experiments: Iterable[Experiment]) -> dict[str, str]:
    """The versions that this machine holds of the models that are used as published."""
    victims = chain.from_iterable(map(_victims, experiments))
    published = {weights_name(victim): victim.model for victim in victims if not victim.data}
    versions = {name: version_at_hand(model) for name, model in published.items()}
    return {name: version for name, version in versions.items() if version}


def is_current(log: Log, experiment: Experiment, versions: Mapping[str, str]) -> bool:
    """Whether the log can be taken without a look at the weights: no revision or model is known to have moved since.

    `versions` are this machine's `model_versions`.
    """
    stored_revisions = {name: value for name, value in log.made_by.items() if name.startswith("revision ")}
    if stored_revisions != revisions(experiment):
        return False
    for victim in _victims(experiment):
        name = weights_name(victim)
        if name not in versions:
            continue
        noted = {run["models"][name] for run in log.runs if name in run.get("models", ())}
        if noted and versions[name] not in noted:
            return False
        # A run that noted no version is trusted, except with an adapter, whose base it never looked at.
        if not noted and adapters.at_hand(victim.model, "adapter_config.json"):
            return False
    return True


def families(experiments: Iterable[Experiment]) -> list[list[Experiment]]:
    """Group the experiments that share a victim, directly or through a transfer between two."""
    groups: list[tuple[set[str], list[Experiment]]] = []  # the keys of some victims, and their experiments
    for experiment in experiments:
        victims = set(map(digest, _victims(experiment)))
        members = []
        apart = []
        for its_victims, its_members in groups:
            if its_victims & victims:
                victims |= its_victims
                members += its_members
            else:
                apart.append((its_victims, its_members))
        groups = [*apart, (victims, [*members, experiment])]
    return [members for _, members in groups]


def agreeing(choices: Sequence[Sequence[Log]], settled: Mapping[str, str]) -> list[Log] | None:
    """One log from each list, such that no name has two fingerprints. Logs that come earlier in a list win."""
    # Each set of origins that is still possible, with the first choice of logs that led to it.
    possible: dict[frozenset[tuple[str, str]], list[Log]] = {frozenset(settled.items()): []}
    for logs in choices:
        extended: dict[frozenset[tuple[str, str]], list[Log]] = {}
        for origins, chosen in possible.items():
            for log in logs:
                if log.agrees_with(dict(origins)):
                    extended.setdefault(origins.union(log.made_by.items()), [*chosen, log])
        possible = extended
    return next(iter(possible.values()), None)


def weights_name(victim: Victim) -> str:
    """A folder's own name is left out, so that it may be renamed."""
    name = "folder" if victim.is_folder else victim.name
    return f"weights {name}-{digest(victim)}"


def _victims(experiment: Experiment) -> list[Victim]:
    return [each.victim for each in (experiment, experiment.source) if each]


def _victim_inputs(victim: Victim) -> Iterator[Input]:
    adapter = shipped.find(victim)
    if adapter:  # the cached folder's bytes depend on the libraries that wrote it, and the adapter's do not
        yield Input(weights_name(victim), partial(fingerprint, adapter), at_hand=True)
    else:
        yield Input(weights_name(victim), lambda: fingerprint(weights(victim)), at_hand=False)
    if victim.is_folder:
        name = describe(victim)["model"]
        yield Input(name, lambda: name.removeprefix("folder "), at_hand=True)
