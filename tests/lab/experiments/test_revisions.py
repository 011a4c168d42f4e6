"""What a built-in class computes may change only together with its `revision`, or stale records would be reused.

After raising one, store the new results with ``python tests/lab/experiments/test_revisions.py``.
"""

import json
import re
import tarfile
import tempfile
from pathlib import Path

import pytest

from dynattn_lite import DefensiveDropout, DynamicAttention, KnownWords, ProTransformer
from dynattn_lite.lab import Attack, Data, Predict, Recipe, Replay, Victim, variants
from dynattn_lite.lab.experiments import noise, probes, sweeps, triggers
from dynattn_lite.lab.experiments.base import Case
from dynattn_lite.lab.experiments.queries import word_list
from dynattn_lite.lab.serving import serve
from dynattn_lite.lab.support import keys
from dynattn_lite.lab.victims.folders import load_saved

STORED = Path(__file__).parents[1] / "stored"
GOLDEN = STORED / "golden.json"
VICTIM, DATA, N = Victim("tiny/random", Data("sample")), Data("sample", max_words=14), 6
PAPER, ATTACK = DynamicAttention(), Attack(VICTIM, DATA, "pwws", n=N)
DEFENCES = {
    "none": (),
    "attention": PAPER,
    "released": DynamicAttention(0.4, (0.2, 0.5), ranking="released"),
    "dropout": DefensiveDropout(),
    "protransformer": ProTransformer(),
    "known words": KnownWords(["the", "a", "film", "and"]),
    "random tokens": variants.RandomTokens(),
    "latent noise": variants.LatentNoise(0.3),
    "vote": (PAPER, variants.Vote()),
    "keyed": (PAPER, variants.Keyed()),
    "hide rare": variants.HideRare(3),
}
EXPERIMENTS = {name: Predict(VICTIM, DATA, each, n=2, draws=2) for name, each in DEFENCES.items()} | {
    "pwws": ATTACK,
    "averaging": Attack(VICTIM, DATA, Recipe("pwws", draws=2), PAPER, n=2),
    "adaptive": Attack(VICTIM, DATA, Recipe("pwws", adaptive="overlap"), n=2),
    "replay": Replay(ATTACK, PAPER, draws=2, vary=True),
    "attentive tokens": probes.AttentiveTokens(ATTACK, layers=2),
    "swapped attention": probes.SwappedAttention(ATTACK),
    "swap distances": noise.SwapDistances(ATTACK),
    "sweep": sweeps.Sweep(ATTACK, (PAPER, DynamicAttention(m=(0.4, 0.6)))),
    "noisy": noise.Noisy(VICTIM, DATA, 0.4, (1.0, 4.0), n=N, copies=5),
    "triggered": triggers.Triggered(VICTIM, DATA, "q", 0, n=N),
    "trigger ranks": triggers.TriggerRanks(VICTIM, DATA, "q", 0, n=N),
}


def served():
    """A model whose weights are stored, so that no version of torch draws others."""
    with tarfile.open(STORED / "format_1.tar.xz") as archive, tempfile.TemporaryDirectory() as folder:
        for member in (each for each in archive if each.name.startswith("model/")):
            Path(folder, Path(member.name).name).write_bytes(archive.extractfile(member).read())
        service = serve(*load_saved(Path(folder), generates=False), training=VICTIM.training_texts())

    return service


def results(experiment, service):
    cases = []
    for text in DATA.texts(experiment.n):
        word = re.search(r"\b(the|a|and|of|is)\b", text.text)  # one token for another, which the probes need
        swap = (
            {"outcome": "success", "edits": [[*word.span(), "film"]]} if word else {"outcome": "failure", "edits": []}
        )
        cases.append(Case(text, swap if experiment.source else None))
    return json.loads(json.dumps(experiment.measure(service, cases, word_list(experiment))))


def roughly(value):
    """Processors round differently."""
    if isinstance(value, dict):
        return {name: roughly(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(roughly, value))
    return pytest.approx(value, abs=2e-3) if isinstance(value, float) else value


@pytest.fixture(scope="module")
def service():
    return served()


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_results_change_only_with_a_revision(name, service):
    revisions, golden = json.loads(GOLDEN.read_text())[name]
    assert keys.revisions(EXPERIMENTS[name]) == revisions, "store the new results: run this file as a script"
    assert results(EXPERIMENTS[name], service) == roughly(golden), "raise `revision` in the class that has changed"


@pytest.mark.parametrize("kind", [Attack, Recipe, DynamicAttention])
def test_a_raised_revision_renews_what_depends_on_it_and_nothing_else(kind, victim, sample, lab, monkeypatch):
    plain = Predict(victim, sample, n=1)
    replay = Replay(Attack(victim, sample, "pwws", variants.RandomTokens(), n=1))
    before = lab.run({"plain": plain, "replay": replay})
    assert not any(name.startswith("revision") for name in before["replay"].attrs["made_by"])
    monkeypatch.setattr(kind, "revision", 2, raising=False)
    after = lab.run({"plain": plain, "replay": replay})
    assert after["replay"].attrs["made_by"] == before["replay"].attrs["made_by"] | {f"revision {kind.__name__}": "2"}
    assert len(list(lab.out.glob("records/*/*.jsonl"))) == 3 + 2


if __name__ == "__main__":
    stored, tiny = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}, served()
    for name, each in EXPERIMENTS.items():
        if name not in stored or stored[name][0] != keys.revisions(each):  # others stay, so that none is blessed unseen
            stored[name] = keys.revisions(each), results(each, tiny)
    GOLDEN.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(each)}' for name, each in stored.items()) + "\n}\n")
