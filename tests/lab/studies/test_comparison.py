"""`compare`, against the same experiments made one by one."""

import io

import pandas as pd
import pytest

from dynattn_lite import DynamicAttention, ProTransformer
from dynattn_lite.lab import (
    Attack,
    Data,
    InvalidEvaluationWarning,
    Predict,
    Recipe,
    Replay,
    Victim,
    compare,
    load_victim,
    metrics,
)

pytestmark = pytest.mark.filterwarnings("ignore::dynattn_lite.lab.InvalidEvaluationWarning")
HARSH = DynamicAttention(0, (0.2, 0.6))


class Asked(Exception):
    pass


def plan_of(*given, **options):
    class Lab:
        def run(self, plan):
            raise Asked(plan)

    with pytest.raises(Asked) as asked:
        compare(Lab(), *given, **options)
    return {row: each for (row, part), each in asked.value.args[0].items() if part == "own"}


def test_each_row_is_its_own_experiments_measure(lab, victim, sample):
    table = compare(lab, victim, sample, {"none": (), "mine": HARSH}, ["pwws"], n=12, clean=30)
    assert list(table)[:10] == "victim data attack attacker defence measure value low high n".split()  # noqa: SIM905
    static, dynamic = (Attack(victim, sample, "pwws", each, n=12) for each in ((), HARSH))
    expected = {
        "ACC": metrics.accuracy(lab.run(Predict(victim, sample, HARSH, n=30, draws=3))),
        "ASR_S": metrics.transfer_success(lab.run(Replay(static, HARSH, draws=4, successes_only=True))),
        "ASR_M": metrics.resubmission_success(lab.run(Replay(static, HARSH, draws=10, successes_only=True, vary=True))),
        "ASR_Q": metrics.attack_success(lab.run(dynamic)),
        "ACC under attack": metrics.accuracy(lab.run(Replay(dynamic, HARSH, draws=10))),
    }
    stored = pd.read_csv(io.StringIO(table.to_csv())).query("defence == 'mine'").set_index("measure")
    for measure, each in expected.items():
        assert each.n and list(stored.loc[measure, "value":"n"]) == pytest.approx(
            [each.value, each.low, each.high, each.n]
        )
    assert table.one("ASR_S", defence="none").value == table.one("ASR_M", defence="none").value == 1
    assert table.change("ACC", "mine") == expected["ACC"] - metrics.accuracy(lab.run(Predict(victim, sample, n=30)))


def test_it_warns_of_a_defence_that_does_nothing(lab, victim, sample):
    with pytest.warns(InvalidEvaluationWarning, match="had no effect"):
        compare(lab, victim, sample, {"none": (), "idle": DynamicAttention(1)}, n=40, measures=["clean"])


def test_only_a_random_model_meets_the_patient_attackers_and_only_the_named_attacks_query(victim, sample):
    defences, attackers = {"fixed": ProTransformer(), "random": HARSH}, {"patient": {"draws": 4, "confirm": 2}}
    options = {"measures": ["ASR_Q", "ASR_S"], "attackers": attackers, "queried": {"fixed": ["pwws"]}}
    plan = plan_of(victim, sample, defences, ["pwws", "a2t"], **options)
    searches = {(row.defence, row.attack): each.recipe.draws for row, each in plan.items() if row.measure == "ASR_Q"}
    assert searches == {("fixed", "pwws"): 1, ("random", "pwws"): 4, ("random", "a2t"): 4}
    assert {each.attack.recipe for row, each in plan.items() if row.measure == "ASR_S"} == {
        Recipe("pwws"),
        Recipe("a2t"),
    }


def test_a_generator_is_measured_by_bleu():
    plan = plan_of(Victim("t5", task="summarize: "), Data("sample"), {"mine": HARSH})
    assert [(row.measure, each.n) for row, each in plan.items()] == [
        (f"BLEU{x}", 100) for x in ("", " under transfer", " under attack")
    ]


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"defences": [HARSH]}, "must be a dictionary"),
        ({"defences": {"mine": DynamicAttention}}, "must be a defence"),
        ({"attacks": ["textfoler"]}, "Did you mean 'textfooler'"),
        ({"attacks": [Recipe("pwws"), Recipe("pwws", strict=True)]}, "have one name"),
        ({"measures": ["BLEU"]}, "unknown measure"),
        ({"queried": {"mien": ()}}, "Did you mean 'mine'"),
        ({"attacks": [], "measures": ["query"]}, "nothing to measure"),
        ({"n": 0}, "n must be"),
    ],
)
def test_a_mistake_fails_before_any_work(victim, sample, options, hint):
    with pytest.raises((TypeError, ValueError), match=hint):
        compare(None, victim, sample, **{"defences": {"mine": HARSH}} | options)


@pytest.mark.parametrize("kind", ["DataFrame", "Dataset"])
def test_a_table_gives_the_results_of_the_same_rows_in_a_file(lab, victim, sample, tmp_path, kind):
    frame = pd.DataFrame([(text, sample.classes[label]) for text, label in sample.texts(12)], columns=["text", "label"])
    frame.to_csv(tmp_path / "reviews.csv", index=False)
    table = frame if kind == "DataFrame" else pytest.importorskip("datasets").Dataset.from_pandas(frame)
    ours, files = (
        compare(lab, victim, data, {"mine": HARSH}, measures="clean").one("ACC")
        for data in (table, Data.from_file(tmp_path / "reviews.csv"))
    )
    assert ours.n == 12
    assert ours.records.p_true.tolist() == files.records.p_true.tolist()


def test_examples_and_measures_of_words_agree_with_the_model_itself(lab, victim, sample):
    measures = ["clean", "transfer", "query", "words"]
    attack = Recipe("greedy", max_queries=60)
    table = compare(lab, victim, sample, {"plain": (), "mine": HARSH}, [attack], n=12, measures=measures)
    model, tokenizer = load_victim(victim)

    def label_of(text):
        return sample.classes[model(**tokenizer(text, return_tensors="pt")).logits.argmax()]

    examples = table.examples()
    static = examples[examples.defence == "plain"]
    success = table.one("ASR_Q", defence="plain")
    assert len(static) == round(success.value * success.n) > 2
    assert static.original.map(label_of).tolist() == static.label.tolist()
    assert (static.adversarial.map(label_of) != static.label).all()
    assert (static["fools plain"] == 1).all()
    assert static["fools mine"].mean() == pytest.approx(table.one("ASR_S", defence="mine").value)
    dynamic = examples[examples.defence == "mine"]
    assert dynamic["fools mine"].mean() == pytest.approx(table.one("ASR_D", defence="mine").value)
    assert table.only(measure="ACC").examples().empty

    right = sum(label_of(text) == sample.classes[label] for text, label in sample.texts(12))
    for words, measure in enumerate(["ACC after 1 word", "ACC after 2 words", "ACC after 3 words"], 1):
        flipped = (static.words_changed <= words).sum()
        assert table.one(measure, defence="plain").value == pytest.approx((right - flipped) / 12)
    words = static.original.str.count(r"\w[\w'-]*")
    expected = (static.words_changed / words).mean()
    assert table.one("Words changed", defence="plain").value == pytest.approx(expected, abs=0.01)
