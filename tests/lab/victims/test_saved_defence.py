"""A folder that was saved with its defence on."""

import pytest

from dynattn_lite import DynamicAttention, defend, stored_defences
from dynattn_lite.lab import Predict, Victim, load_victim


def test_the_lab_says_that_it_applies_a_saved_defence_only_when_it_is_named(victim, lab, sample, tmp_path):
    (model, tokenizer), harsh = load_victim(victim), DynamicAttention(0, (0.4, 0.4))
    with defend(model, harsh, tokenizer=tokenizer):
        model.save_pretrained(folder := tmp_path / "mine")
    for saved, given in [((), ()), (stored_defences(folder), harsh)]:
        with pytest.warns(UserWarning, match="mine was saved with a defence"):
            found = lab.run(Predict(Victim(folder), sample, saved, n=8))
        assert found.p_true.tolist() == lab.run(Predict(victim, sample, given, n=8)).p_true.tolist()
