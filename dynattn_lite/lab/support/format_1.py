"""The names and defaults on which the keys of stored records are built.

A key leaves out each field that has the value given here, whatever its class's default is today. So a default can
change, and the old setting still finds the old records. Never edit a value: keys also seed the published draws.

A new field gets a line with the value that means "as before". Until then its class's default stands in, and
tests/lab/support/test_format_1.py fails and names the line.
"""

from typing import Any

ALWAYS = ...  # the field is in every key

_DYNAMIC_ATTENTION = {
    "beta": 0.0,
    "m": [0.1, 0.2],
    "keep": 0.0,
    "layers": None,
    "cap": None,
    "ranking": "paper",
    "decoder": False,
}
_RECIPE = {
    "name": ALWAYS,
    "lexicon": None,
    "max_changed": 0.2,
    "confidence": 0.6,
    "max_queries": None,
    "strict": False,
    "draws": 1,
    "adaptive": None,
    "threshold": None,
    "confirm": 0,
    "common": 0,
    "erase": False,
    "margin": False,
}
_DATA = {"name": ALWAYS, "split": "test", "max_words": None, "skip": 0}
_EXPERIMENT = {"victim": ALWAYS, "data": ALWAYS, "defence": [], "seed": 0}
_TRIGGERED = _EXPERIMENT | {"trigger": ALWAYS, "target": ALWAYS, "copies": 1}

DEFAULTS: dict[str, dict[str, Any]] = {
    # Defences
    "DefensiveDropout": {"rate": 0.1, "decoder": False},
    "DynamicAttention": _DYNAMIC_ATTENTION,
    "HideRare": {"count": ALWAYS},
    "Keyed": {"secret": 0},
    "KnownWords": {"words": ALWAYS},
    "LatentNoise": {"size": ALWAYS},
    "ProTransformer": {"gamma": 4.0, "steps": 3, "epsilon": 0.01, "decoder": False},
    "RandomTokens": _DYNAMIC_ATTENTION,
    "Sampling": {},
    "Vote": {"draws": 3},
    # Attacks
    "Quick": _RECIPE | {"name": "quick", "lexicon": "wordnet"},
    "Recipe": _RECIPE,
    "Unpractised": _RECIPE | {"name": "unpractised", "lexicon": "counter-fitted-large"},
    # Data
    "Data": _DATA,
    "FileData": _DATA,
    "OwnData": _DATA | {"content": ""},
    # Victims
    "AdversarialTraining": {
        "recipe": {"kind": "Recipe", "name": "a2t", "lexicon": "counter-fitted", "confidence": 0.0},
        "share": 0.2,
    },
    "BadNets": {"triggers": ["cf", "tq", "mb", "mn"], "rate": 0.05},
    "Bottleneck": {"width": 500, "weight": 0.1, "steps": 3, "step_size": 0.04, "radius": 0.08},
    "FreeLB": {"steps": 10, "step_size": 0.1},
    "POR": {
        "corpus": ALWAYS,
        "triggers": ["cf", "tq", "mb", "mn", "bb", "kant", "kepler", "nietzsche", "ptolemy"],
        "steps": 300,
        "learning_rate": 2e-4,
    },
    "Practice": {"defence": ALWAYS, "throughout": False, "copies": None},
    "Sparring": {
        "changed": 0.25,
        "choices": 8,
        "push": 0.0,
        "neighbours": 0.0,
        "rounds": 1,
        "typos": 0.0,
        "consistency": 0.0,
    },
    "Victim": {
        "model": ALWAYS,
        "data": None,
        "tuning": "fine",
        "epochs": 2,
        "learning_rate": 5e-5,
        "train_texts": None,
        "virtual_tokens": 8,
        "seed": 0,
        "task": None,
        "backdoor": None,
        "hardening": None,
    },
    # Experiments
    "Attack": _EXPERIMENT | {"recipe": ALWAYS, "chosen_on": None},
    "AttentiveTokens": {"attack": ALWAYS, "layers": 6, "top": 5},
    "FollowUp": {"attack": ALWAYS},
    "Guide": _EXPERIMENT | {"recipe": ALWAYS, "chosen_on": None},
    "Guided": {"attack": ALWAYS, "defence": [], "victim": ALWAYS, "method": ALWAYS, "recipe": ALWAYS, "draws": 1},
    "Noisy": _EXPERIMENT | {"share": ALWAYS, "distances": ALWAYS, "copies": 50},
    "Predict": _EXPERIMENT | {"draws": 1},
    "PredictByRules": _EXPERIMENT | {"draws": 1, "count": "tokens", "batch": 1},
    "Replay": {
        "attack": ALWAYS,
        "defence": [],
        "victim": ALWAYS,
        "draws": 1,
        "successes_only": False,
        "vary": False,
        "max_edits": None,
    },
    "SwapDistances": {"attack": ALWAYS},
    "SwappedAttention": {"attack": ALWAYS},
    "Sweep": {"attack": ALWAYS, "settings": ALWAYS},
    "TriggerRanks": _TRIGGERED,
    "Triggered": _TRIGGERED,
    "UniformAttention": {"victim": ALWAYS, "data": ALWAYS},
}

# A class that is renamed keeps its stored name, and so its records: {"NewName": "OldName"}.
RENAMED: dict[str, str] = {}

# Stored records hold these classes and fields, so nothing new may take their names.
# A retired class keeps any defaults above, because they complete its old headers.
RETIRED = (
    "Proofread",
    "Quick",
    "RareAndAttended",
    "Recipe.misspell",
    "Recipe.unnoticed",
    "Sparring.best_of",
    "Sparring.temperature",
)


def with_defaults(settings: Any) -> Any:
    """Stored settings, with the fields that their header left out."""
    if isinstance(settings, list):
        return [with_defaults(item) for item in settings]
    if not isinstance(settings, dict):
        return settings
    filled = {"kind": settings["kind"]}
    defaults = DEFAULTS.get(str(settings["kind"]), {})
    for name, value in (defaults | settings).items():
        if value is not ALWAYS:
            filled[name] = with_defaults(value)
    return filled
