"""Keys rest on one frozen table, so no change of a default or a name can reuse the wrong records."""

import dataclasses
import importlib
import pkgutil
import re
import typing
from pathlib import Path

import pytest

import dynattn_lite
from dynattn_lite import Defence, DynamicAttention
from dynattn_lite.lab import Data, Predict, Recipe, Victim
from dynattn_lite.lab.experiments import Experiment
from dynattn_lite.lab.support import format_1, keys
from dynattn_lite.lab.support.own_classes import is_ours
from dynattn_lite.lab.victims.hardening import Hardening

TABLE = "dynattn_lite/lab/support/format_1.py"
VICTIM, DATA = Victim("hub/model"), Data("sample")


@pytest.fixture(scope="module")
def classes():
    """Every public class of ours that a key can hold, under its stored name."""
    root = Path(dynattn_lite.__file__).parent
    for package in ("defences", "lab.attacks", "lab.data", "lab.experiments", "lab.victims"):
        for module in pkgutil.iter_modules([root.joinpath(*package.split("."))]):
            if not module.ispkg and module.name != "fused_kernels":  # those need TextAttack or Triton
                importlib.import_module(f"dynattn_lite.{package}.{module.name}")
    backdoors = typing.get_args(typing.get_type_hints(Victim)["backdoor"])
    kinds = [Defence, Recipe, Data, Victim, Experiment, *typing.get_args(Hardening), *backdoors]
    found = {}
    for kind in filter(is_ours, kinds):
        kinds += kind.__subclasses__()
        if "__dataclass_fields__" in vars(kind) and not kind.__name__.startswith("_"):
            assert found.setdefault(keys.stored_name(kind), kind) is kind, f"two classes are stored as {kind.__name__}"
    return found


def test_every_class_and_field_has_its_line(classes):
    wanted = []
    for name, kind in classes.items():
        if name not in format_1.DEFAULTS:
            wanted.append(f'add "{name}": {{}} to DEFAULTS, or list it in RENAMED if it had another name')
        for field in keys.keyed_fields(kind):
            if field.name not in format_1.DEFAULTS.get(name, {}):
                value = "ALWAYS" if field.default is dataclasses.MISSING else repr(keys.describe(field.default))
                wanted.append(f'add "{field.name}": {value} to the line of {name}')
    assert not wanted, f"in {TABLE}: " + "; ".join(wanted)


def test_a_name_that_has_gone_is_retired_and_never_used_again(classes):
    def names(table):
        return {*table, *(f"{kind}.{field}" for kind in table for field in table[kind])}

    today = names({name: [field.name for field in keys.keyed_fields(kind)] for name, kind in classes.items()})
    gone = names({kind: line for kind, line in format_1.DEFAULTS.items() if kind not in format_1.RETIRED}) - today
    assert not gone, f"in {TABLE}: add {sorted(gone)} to RETIRED. A class keeps its line, and a field leaves it"
    assert not today & set(format_1.RETIRED), "stored records hold these names, so choose others"


def test_every_published_header_gives_its_files_key(published, classes):
    """The files' names were made by earlier releases, so they check the table's values."""

    def build(settings):
        if isinstance(settings, list):
            return tuple(map(build, settings))
        if not isinstance(settings, dict):
            return settings
        kind = classes[settings["kind"]]
        values = {name: build(value) for name, value in settings.items() if name != "kind"}
        if "n" in kind.__dataclass_fields__:
            values["n"] = 1
        return kind(**values)

    retired = "|".join(name.rpartition(".")[2] for name in format_1.RETIRED)
    checked = 0
    for file, lines in published.items():
        settings = format_1.with_defaults(lines[0]["experiment"])
        # A header holds only a hash of a list of words, or of a user's texts.
        if not re.search(f"'({retired}|KnownWords|FileData|OwnData)'", str(settings)):
            assert keys.digest(build(settings)) == file.split("-")[-2], file
            checked += 1
    assert checked > len(published) / 2


def like_ours(name, *fields):
    """A class as a later release might define it."""
    kind = dataclasses.make_dataclass(name, fields, bases=(DynamicAttention,), frozen=True)
    kind.__module__ = "dynattn_lite.later"
    return kind


@pytest.fixture
def later(classes):
    """`classes` is collected first, so that it holds none of the classes that are made up here."""
    return lambda *arguments, **values: keys.digest(Predict(VICTIM, DATA, like_ours(*arguments)(**values), n=1))


def today(**values):
    return keys.digest(Predict(VICTIM, DATA, DynamicAttention(**values), n=1))


def test_a_new_default_finds_the_records_of_its_value(later):
    beta = "beta", float, 0.6
    assert later("DynamicAttention", beta) == today(beta=0.6) != today(beta=0)
    assert later("DynamicAttention", beta, beta=0) == today(beta=0)


def test_a_new_field_keeps_the_old_keys_and_its_line_pins_its_default(later, monkeypatch):
    assert later("DynamicAttention", ("heads", int, 1)) == today(beta=DynamicAttention.beta)
    assert later("DynamicAttention", ("heads", int, 1), heads=2) != today()
    monkeypatch.setitem(format_1.DEFAULTS["DynamicAttention"], "heads", 1)
    assert later("DynamicAttention", ("heads", int, 2)) != today()
    assert later("DynamicAttention", ("heads", int, 2), heads=1) == today()


def test_a_renamed_class_keeps_its_records(later, monkeypatch):
    assert later("Rectify") != today()
    monkeypatch.setitem(format_1.RENAMED, "Rectify", "DynamicAttention")
    assert later("Rectify") == today()
