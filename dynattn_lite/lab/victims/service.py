"""A model as an attacker meets it: texts go in, and logits or generated texts come out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from ... import defences
from ...api import defend
from ...draws import row_seeds
from ..data import lexicons
from ..proofreading import Proofreader
from ..variants import LabDefence
from .batcher import Answering, Batcher
from .models import max_tokens

# Tokens per forward pass. More gains nothing on a CPU; a GPU starts high and halves as it must.
BATCH_TOKENS = {"cpu": 2048, "cuda": 65536}
GPU_TEXTS_AT_ONCE = 32  # searches that share their batches

Answer = Any  # float32 logits on the CPU, or a generated text
Defence = defences.Defence | LabDefence
Classify = Callable[[list[list[int]]], Tensor]  # rows of tokens to logits
_Item = TypeVar("_Item")


@lru_cache(maxsize=4)
def _proofreader(texts: tuple[str, ...], odds: float, _wordnet_changed: int) -> Proofreader:
    return Proofreader(texts, odds)


class _PairRow(list[int]):
    """The tokens of two texts. They carry their types through any detour."""

    types: Sequence[int] = ()


class Service:
    """Answers texts in batches of similar length. `task` is what a generator reads before each text."""

    def __init__(self, model: Any, tokenizer: Any, task: str | None = None) -> None:
        self.model, self.tokenizer, self.task = model, tokenizer, task
        self.generates = bool(model.config.is_encoder_decoder and model.can_generate())
        self.max_tokens = max_tokens(model, tokenizer)
        self.batch_tokens = BATCH_TOKENS.get(model.device.type, BATCH_TOKENS["cpu"])
        self.fills_batches = model.device.type != "cpu"
        self.defence: tuple[Defence, ...] = ()
        self.word_counts: Mapping[str, int] | None = None  # of the victim's training texts
        self.training_texts: tuple[str, ...] | None = None
        self._rewrite: Callable[[str], str] = lambda text: text
        self._detours: list[Callable[[Classify, list[list[int]]], Tensor]] = []
        self._batcher: Batcher | None = None
        self._references: dict[str, str] = {}

    @contextmanager
    def defended(self, defence: tuple[Defence, ...]) -> Iterator[None]:
        extras = [each for each in defence if isinstance(each, LabDefence)]
        if extras and self.generates:
            raise ValueError(f"{type(extras[0]).__name__} needs a classifier")
        inner = [each for each in defence if not isinstance(each, LabDefence)]
        inner += [each for extra in extras for each in extra.for_defend(self)]
        with ExitStack() as stack:
            self.defence = defence
            stack.callback(setattr, self, "defence", ())
            if inner:
                stack.enter_context(defend(self.model, *inner, tokenizer=self.tokenizer))
            for extra in sorted(extras, key=lambda each: each.fixes_the_draws):  # around any vote
                stack.enter_context(extra.around(self))
            yield

    @contextmanager
    def classifying(self, through: Callable[[Classify, list[list[int]]], Tensor]) -> Iterator[None]:
        """Send every batch through a function, which is also handed the way that it would have gone."""
        self._detours.append(through)
        try:
            yield
        finally:
            self._detours.pop()

    @contextmanager
    def rewriting(self, rewrite: Callable[[str], str]) -> Iterator[None]:
        """Send every text through a function on its way to the tokenizer."""
        earlier = self._rewrite
        self._rewrite = lambda text: rewrite(earlier(text))
        try:
            yield
        finally:
            self._rewrite = earlier

    def common_words(self, count: int) -> tuple[str, ...]:
        """The words that the victim's training texts hold at least so often."""
        if self.word_counts is None:
            raise ValueError("rare words are counted in a victim's training texts, which only a Lab supplies")
        return tuple(word for word, times in self.word_counts.items() if times >= count)

    def proofreader(self, odds: float) -> Proofreader:
        """One that has read the victim's training texts."""
        if self.training_texts is None:
            raise ValueError("a proofreader learns from a victim's training texts, which only a Lab supplies")
        return _proofreader(self.training_texts, odds, lexicons.find("wordnet").stat().st_ctime_ns)

    def for_each(self, work: Callable[[_Item], Any], items: Sequence[_Item]) -> list[Any]:
        """Work on several texts. They share batches on a GPU, and in cached decoding, which mostly waits for memory.

        Elsewhere no text meets another, even in rounding.
        """
        if not (self.fills_batches or self._decodes_from_cache) or len(items) < 2:
            return [work(item) for item in items]
        self._batcher = Batcher()
        try:
            return self._batcher.run(work, items)
        finally:
            self._batcher = None

    def ask(self, texts: Sequence[str], seeds: Sequence[int] | None = None) -> list[Answer]:
        """One answer per text. `seeds` fixes each text's draws, wherever in a batch it lands."""
        return self._batcher.ask(self._answer, texts, seeds) if self._batcher else self._answer(texts, seeds)

    def ask_helper(self, helper: Answering, texts: Sequence[str]) -> Sequence[Any]:
        """Ask an attack's own model, such as its sentence encoder. On a GPU, searches share its batches too."""
        return self._batcher.ask(helper, texts, None) if self._batcher and self.fills_batches else helper(texts, None)

    def references(self, texts: Sequence[str]) -> list[str]:
        """The undefended generator's outputs. Every experiment on a text needs its one, so they are kept."""
        assert not self.defence
        new = [text for text in dict.fromkeys(texts) if text not in self._references]
        self._references.update(zip(new, self.for_each(lambda text: self.ask([text])[0], new), strict=True))
        return [self._references[text] for text in texts]

    def ask_under_each(self, defences: Sequence[tuple[Defence, ...]], text: str, seed: int) -> list[Answer]:
        """One answer to a text under each defence, all from one seed. A generator decodes them as one batch."""
        outputs = []
        for defence in defences:
            with self.defended(defence), torch.inference_mode(), row_seeds([seed]):
                rows = self.encode([text])
                if self.generates:
                    outputs.append(self.model.get_encoder()(**self.pad(rows)).last_hidden_state[0])
                else:
                    outputs += self._classify(rows)
        if not self.generates:
            return outputs
        return self._generate(rows * len(outputs), encoder_outputs=BaseModelOutput(torch.stack(outputs)))

    def exclusively(self, work: Callable[[], _Item]) -> _Item:
        """Use the tokenizer or the model directly, while no other text's thread does."""
        with self._batcher.turn if self._batcher else nullcontext():
            return work()

    def encode(self, texts: Sequence[str | tuple[str, str]]) -> list[list[int]]:
        distinct = dict.fromkeys(texts)  # on a GPU, a text takes longer to tokenize than to draw again
        tokenize, task = partial(self.tokenizer, truncation=True, max_length=self.max_tokens), self.task or ""
        ids: dict[str | tuple[str, str], list[int]] = {}
        if singles := [text for text in distinct if not isinstance(text, tuple)]:
            rows = tokenize([task + self._rewrite(text) for text in singles], return_token_type_ids=False)
            ids.update(zip(singles, rows["input_ids"], strict=True))
        for first, second in (text for text in distinct if isinstance(text, tuple)):
            found = tokenize(task + self._rewrite(first), self._rewrite(second))
            ids[first, second] = row = _PairRow(found["input_ids"])
            row.types = found.get("token_type_ids", ())
        return [ids[text] or [self.tokenizer.pad_token_id] for text in texts]  # GPT-2 makes nothing of ""

    def pad(self, rows: Sequence[list[int]]) -> dict[str, Tensor]:
        width, filler = max(map(len, rows)), self.tokenizer.pad_token_id
        if filler is None:
            raise ValueError("the tokenizer has no padding token: set tokenizer.pad_token and config.pad_token_id")
        ids = torch.from_numpy(np.array([row + [filler] * (width - len(row)) for row in rows], dtype=np.int64))
        mask = torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None]
        batch = {"input_ids": ids, "attention_mask": mask.long()}
        if any(types := [getattr(row, "types", ()) for row in rows]):
            batch["token_type_ids"] = torch.tensor([[*each, *[0] * (width - len(each))] for each in types])
        return {name: each.to(self.model.device) for name, each in batch.items()}

    def logits(self, batch: dict[str, Tensor]) -> Tensor:
        logits: Tensor = self.model(**batch).logits.float().cpu()
        if not logits.isfinite().all():
            raise FloatingPointError(f"the model's logits overflowed in {self.model.dtype}: use a wider precision")
        return logits

    @property
    def _decodes_from_cache(self) -> bool:
        return self.generates and not any(each.decoder for each in self.defence)

    def _answer(self, texts: Sequence[str], seeds: Sequence[int] | None) -> list[Answer]:
        rows = self.encode(texts) if texts else []
        waiting = sorted(range(len(rows)), key=lambda i: -len(rows[i]))
        answers: list[Answer] = [None] * len(rows)
        while waiting:
            longest = len(rows[waiting[0]])
            batch = [i for i in waiting[: max(1, self.batch_tokens // longest)] if 2 * len(rows[i]) > longest]
            try:
                with torch.inference_mode(), row_seeds([seeds[i] for i in batch]) if seeds else nullcontext():
                    outputs = (self._generate if self.generates else self._classify)([rows[i] for i in batch])
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_tokens = len(batch) // 2 * longest
                continue
            for i, output in zip(batch, outputs, strict=True):
                answers[i] = output
            del waiting[: len(batch)]
        return answers

    def _classify(self, rows: list[list[int]]) -> list[Tensor]:
        classify: Classify = lambda rows: self.logits(self.pad(rows))  # noqa: E731
        for through in self._detours:
            classify = partial(through, classify)
        return list(classify(rows))

    def _generate(self, rows: list[list[int]], **given: Any) -> list[str]:
        limits = [2 * len(row) + 8 for row in rows]  # each text's own, so that its neighbours do not matter
        greedy = {"num_beams": 1, "do_sample": False, "use_cache": self._decodes_from_cache}
        outputs = self.model.generate(**self.pad(rows), max_new_tokens=max(limits), **greedy, **given).tolist()
        cut = [output[: 1 + limit] for output, limit in zip(outputs, limits, strict=True)]
        return list(self.tokenizer.batch_decode(cut, skip_special_tokens=True))


class Client:
    """One user of a service. Every query is counted, and every query of a defended model is a fresh draw."""

    def __init__(self, service: Service, seed: int) -> None:
        self.service, self.seed = service, seed
        self.queries = 0
        self._known: dict[str, Answer] = {}

    def __call__(self, texts: Sequence[str]) -> list[Answer]:
        seeds = self.next_seeds(len(texts))
        if self.service.defence:
            answers = [self._known.pop(text, None) for text in texts]
            places = [i for i, answer in enumerate(answers) if answer is None]
            drawn = iter(self.service.ask([texts[i] for i in places], [seeds[i] for i in places]) if places else ())
            return [next(drawn) if answer is None else answer for answer in answers]
        # An undefended model would only repeat itself.
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        self._known.update(zip(new, self.service.ask(new) if new else [], strict=True))
        return [self._known[text] for text in texts]

    def remember(self, texts: Sequence[str], answers: Sequence[Answer]) -> None:
        """Keep answers that were computed on the side. A defended model's must be fresh draws, and serve one query."""
        self._known.update(zip(texts, answers, strict=True))

    def next_seeds(self, count: int) -> list[int]:
        self.queries += count
        return [(self.seed * 2**15 + query) % 2**63 for query in range(self.queries - count, self.queries)]
