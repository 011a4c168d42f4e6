"""The forecast of an attack's cost, against what the published attacks took."""

from dynattn_lite.lab import Recipe, Unpractised
from dynattn_lite.lab.runner import packs, records
from dynattn_lite.lab.support import paths


def test_the_forecast_of_queries_is_within_a_factor_of_two_of_the_published_records():
    rates = {}
    for name, content in packs.read(paths.bundled("data", "results"), "all-minilm-l6-v2-amazon-fine").items():
        lines = records.parse(content, name)
        experiment = lines[0]["experiment"]
        retired = {"unnoticed", "misspell"} & experiment.get("recipe", {}).keys()
        if experiment["kind"] == "Attack" and not experiment.get("defence") and not retired:
            kind = {"Recipe": Recipe, "Unpractised": Unpractised}[experiment["recipe"].pop("kind")]
            recipe = kind(**experiment["recipe"])
            attacked = [line for line in lines if "words" in line]
            rates[recipe] = sum(each["queries"] for each in attacked) / sum(each["words"] for each in attacked)
    assert {Recipe("pwws", erase=True), Recipe("textfooler")} <= set(rates)
    for recipe, rate in rates.items():
        assert rate / 2 < recipe.queries_per_word < rate * 2, recipe


def test_the_harmless_sentence_costs_as_many_queries_for_a_long_text_as_for_a_short_one():
    assert Recipe("preamble").expected_queries(230) == Recipe("preamble").expected_queries(20) < 20
