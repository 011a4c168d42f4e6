from contextlib import nullcontext
from dataclasses import replace

import pytest
import tiny
import torch
import transformers

from dynattn_lite import KnownWords, defend
from dynattn_lite.lab import Data, Predict, Victim, load_victim, metrics
from dynattn_lite.lab.serving import Client, serve, speed
from dynattn_lite.lab.support import hardware
from dynattn_lite.lab.support.keys import fingerprint
from dynattn_lite.lab.victims import store
from dynattn_lite.lab.victims.train import train


def test_training_learns(victim, lab):
    assert metrics.accuracy(lab.run(Predict(victim, Data("sample", "train"), n=200))).low > 0.8


@pytest.mark.parametrize("tuning", ["fine", "lora", "prefix", "prompt", "head"])
def test_a_victim_is_seeded_cached_and_saved_whole(victim, tuning, tmp_path, monkeypatch):
    victim = replace(victim, tuning=tuning, epochs=1, train_texts=48)
    state = torch.get_rng_state()
    trained, tokenizer = train(victim)
    assert torch.equal(torch.get_rng_state(), state)
    batch = tokenizer(["a good film", "dull"], padding=True, return_tensors="pt")
    loaded, _ = load_victim(victim)
    torch.testing.assert_close(loaded.cpu()(**batch).logits, trained(**batch).logits)

    first = fingerprint(store.weights(victim))
    assert fingerprint(store.weights(replace(victim, seed=1))) != first
    with monkeypatch.context() as patch:
        patch.setattr(store, "train", None)
        assert fingerprint(store.weights(victim)) == first
    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path))
    assert fingerprint(store.weights(victim)) == first


@pytest.mark.parametrize("tuning", ["prefix", "prompt"])
def test_virtual_tokens_learn_and_the_backbone_does_not(victim, tuning):
    idle, busy = (
        train(replace(victim, tuning=tuning, epochs=1, train_texts=64, learning_rate=r))[0] for r in (0.0, 0.01)
    )
    moved = {
        name for (name, a), b in zip(idle.named_parameters(), busy.parameters(), strict=True) if not torch.equal(a, b)
    }
    assert any("prompt_encoder" in name for name in moved)
    assert all("prompt_encoder" in name or "classifier" in name for name in moved)


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
def test_damage_in_the_cache_is_mended_before_any_record_is_made(victim, sample, lab, trained, name):
    base = store.weights(victim)
    cached = Victim(base, sample, epochs=1, train_texts=16) if trained else Victim(base)
    file = store.weights(cached) / name
    whole = file.read_bytes()
    file.write_bytes(whole[:-50] + bytes(50))
    with pytest.warns(UserWarning, match="are damaged"):
        lab.run(Predict(cached, sample, n=2))
    assert file.read_bytes() == whole


def test_in_an_older_cache_a_copy_is_made_again_and_trained_weights_are_kept(victim, monkeypatch):
    copied = Victim(store.weights(victim))
    before = {each: fingerprint(store.weights(each)) for each in (victim, copied)}
    for each in before:
        (store.place_of(each) / ".fingerprint").unlink()
    (store.place_of(copied) / "model.safetensors").write_bytes(b"damaged")
    monkeypatch.setattr(store, "train", None)
    assert {each: fingerprint(store.weights(each)) for each in before} == before


def test_models_that_cannot_be_victims_are_refused(small_bert, tmp_path):
    with pytest.raises(ValueError, match="no trained classifier head"):
        load_victim(Victim(small_bert))
    tiny.model("gpt2").save_pretrained(tmp_path / "gpt")
    tiny.tokenizer().save_pretrained(tmp_path / "gpt")
    with pytest.raises(ValueError, match="needs a BERT"):
        load_victim(Victim(tmp_path / "gpt", Data("sample"), "prompt"))
    tiny.model().save_pretrained(tmp_path / "pickled", safe_serialization=False)
    with pytest.raises(OSError, match="safetensors"):
        load_victim(Victim(tmp_path / "pickled"))


TEXTS = [tiny.text(n, seed=n) for n in (30, 0, 12, 25, 3, 14, 29, 13)]


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_sorted_batches_answer_as_single_texts_do(kind):
    net = tiny.model(kind)
    service = serve(net, tiny.tokenizer())
    service.batch_tokens = 70
    alone = [tiny.logits(net, tiny.tokenizer()(text, return_tensors="pt"))[0] for text in TEXTS]
    tiny.assert_close(torch.stack(service.ask(TEXTS)), torch.stack(alone))


def test_a_text_beyond_the_models_length_is_cut():
    assert serve(tiny.model(max_position_embeddings=16), tiny.tokenizer()).ask([tiny.text(100)])[0].isfinite().all()


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_skipping_unread_tokens_changes_no_logit(kind):
    net, inputs = tiny.model(kind), tiny.batch(20, 9)
    stock = tiny.logits(net, inputs)
    speed.skip_unread_tokens(net)
    assert net.base_model(**inputs).last_hidden_state.shape[1] == 1
    tiny.assert_close(tiny.logits(net, inputs), stock)


@pytest.mark.parametrize("hidden", [None, KnownWords(["w1", "w3"])])
def test_gpt2_finishes_the_token_that_its_head_reads(hidden):
    net, tokenizer, widths = tiny.model("gpt2"), tiny.tokenizer(), []
    ids = tiny.batch(9, 9, 9, 9)["input_ids"]
    ids[1, 5:] = ids[2, :3] = ids[3, 2:4] = tokenizer.pad_token_id  # on the right, on the left and inside
    batches = [{"input_ids": ids, "attention_mask": (ids != tokenizer.pad_token_id).long()}]
    batches += [] if hidden else [{"inputs_embeds": net.get_input_embeddings()(ids)}]

    def answers():
        with defend(net, hidden, tokenizer=tokenizer) if hidden else nullcontext():
            return torch.cat([tiny.logits(net, batch) for batch in batches])

    stock = answers()
    speed.skip_unread_tokens(net)
    net.transformer.h[-1].mlp.register_forward_hook(lambda _module, _inputs, output: widths.append(output.shape[1]))
    tiny.assert_close(answers(), stock)
    assert set(widths) == {1}


def test_casting_gpt2_to_its_own_precision_changes_no_logit():
    net, inputs = tiny.model("gpt2"), tiny.batch(20, 9)
    stock = tiny.logits(net, inputs)
    speed.cast(net, torch.device("cpu"), torch.float32)
    assert "forward" in vars(net.transformer.h[0].mlp.act)
    tiny.assert_close(tiny.logits(net, inputs), stock)


def test_emulated_products_round_as_bfloat16_does():
    net, x = tiny.model().bfloat16(), torch.randn(200, 32, generator=torch.Generator().manual_seed(0)).bfloat16()
    layer = net.bert.encoder.layer[0].intermediate.dense
    expected = layer(x)
    speed.emulate_products(net)
    assert (layer(x) == expected).float().mean() > 0.99
    assert tiny.logits(net, tiny.batch(9)).dtype == net.dtype == torch.bfloat16


@pytest.mark.parametrize("kind", ["bert", "distilbert", "gpt2"])
def test_a_cast_model_answers_and_has_gradients_as_in_float32(kind):
    inputs, net = tiny.batch(20, 9), tiny.model(kind).requires_grad_(False)

    def answers():
        embedded = net.get_input_embeddings()(inputs["input_ids"][:1]).requires_grad_()
        net(inputs_embeds=embedded).logits[0, 0].backward()
        return tiny.logits(net, inputs).float(), embedded.grad.float().flatten()

    logits, gradient = answers()
    speed.cast(net, torch.device("cpu"), torch.bfloat16)
    assert net.dtype == torch.bfloat16
    packed = any("forward" in vars(each) for each in net.modules() if hasattr(each, "weight"))
    assert packed == hardware.cpu_has_bfloat16()
    rounded_logits, rounded_gradient = answers()
    assert (rounded_logits - logits).norm() < 0.1 * logits.norm()
    assert torch.cosine_similarity(rounded_gradient, gradient, 0) > 0.98


def test_running_out_of_memory_halves_the_batch():
    net, sizes = tiny.model(), []
    service = serve(net, tiny.tokenizer())
    texts, seeds = [tiny.text(20, seed) for seed in range(16)], range(16)

    def limit(_module, _args, kwargs):
        sizes.append(len(kwargs["input_ids"]))
        if sizes[-1] > most:
            raise torch.OutOfMemoryError

    with service.defended(tiny.DEFENCES["fusion"]):
        expected = service.ask(texts, seeds)
        net.register_forward_pre_hook(limit, with_kwargs=True)
        most = 5
        tiny.assert_close(service.ask(texts, seeds), expected)
        assert sizes == [16, 8, 4, 4, 4, 4]
        most = 0
        with pytest.raises(torch.OutOfMemoryError):
            service.ask(texts, seeds)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_texts_share_batches_without_sharing_draws(device):
    net, sizes = tiny.model().to(device), []
    net.register_forward_pre_hook(lambda _m, _a, kwargs: sizes.append(len(kwargs["input_ids"])), with_kwargs=True)
    service = serve(net, tiny.tokenizer())

    def search(i):
        client = Client(service, seed=i)
        return torch.stack([client([tiny.text(20, i)] * 2)[1] for _ in range(i + 1)])

    with service.defended(tiny.DEFENCES["fusion"]):
        service.fills_batches = False
        apart = service.for_each(search, range(4))
        service.fills_batches, sizes[:] = True, []
        tiny.assert_close(service.for_each(search, range(4)), apart)
        assert sizes == [8, 6, 4, 2]
        with pytest.raises(ZeroDivisionError):
            service.for_each(lambda i: search(3) / (1 / i), range(4))


def test_searches_that_share_batches_share_their_helpers_too():
    service, asked = serve(tiny.model(), tiny.tokenizer()), []

    def shout(texts, _seeds):
        asked.append(len(texts))
        return [text.upper() for text in texts]

    def search(i):
        if i % 2:  # so that one round holds questions for both
            service.ask([tiny.text(5, i)])
        return list(service.ask_helper(shout, [f"w{i}"] * 2))

    for service.fills_batches, sizes in [(False, [2] * 4), (True, [4, 4])]:
        asked.clear()
        assert service.for_each(search, range(4)) == [[f"W{i}"] * 2 for i in range(4)]
        assert asked == sizes


def test_a_generators_output_ignores_its_neighbours():
    service = serve(tiny.model("bart"), tiny.tokenizer(), task="w1 ")
    with service.defended(tiny.DEFENCES["fusion"]):
        together = service.ask(TEXTS, range(len(TEXTS)))
        assert together == [service.ask([text], [seed])[0] for seed, text in enumerate(TEXTS)]
    assert len(set(together)) > 1


def test_t5_translates():
    model, tokenizer = load_victim(Victim("google-t5/t5-small", task="translate English to German: "))
    assert isinstance(model, transformers.T5ForConditionalGeneration)
    assert serve(model, tokenizer, "translate English to German: ").ask(["The house is small."]) == [
        "Das Haus ist klein."
    ]
