import onnxruntime
import toy_filter
import transformers

from dynattn_lite import DynamicAttention, defend
from dynattn_lite.lab.cli import main


def test_the_graph_holds_the_saved_defence_or_says_that_it_has_none(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(toy_filter.save("plain"))
    tokenizer = transformers.AutoTokenizer.from_pretrained("plain")
    with defend(model, DynamicAttention(0.3, m=(0.1, 0.5)), tokenizer=tokenizer):
        model.save_pretrained("defended")
    batch = tokenizer([text for text, _ in toy_filter.messages(4)], return_tensors="np")
    for name, said, varies in (("plain", "holds no defence", False), ("defended", "beta=0.3", True)):
        assert main(["export", name, "--out", f"{name}-onnx"]) == 0
        assert said in capfd.readouterr().out
        session = onnxruntime.InferenceSession(f"{name}-onnx/model.onnx")
        inputs = {each.name: batch[each.name] for each in session.get_inputs()}
        assert (len({session.run(None, inputs)[0].tobytes() for _ in range(8)}) > 1) == varies
    model.bert.save_pretrained("headless")
    assert main(["export", "headless", "--out", "headless-onnx"]) == 1
    assert "no trained classifier head" in capfd.readouterr().err
