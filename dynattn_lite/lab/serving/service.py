"""A classifier as an attacker meets it: texts go in, and logits come out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from ...api import defend
from ...defences import Defence
from ...engine.draws import row_seeds
from ...engine.hooks import hooks_of
from ..data.training_texts import TrainingTexts
from ..support import hardware
from .batcher import Answering, Batcher
from .encoding import Encoding
from .lab_defence import LabDefence

# Tokens per forward pass. More gains nothing on a CPU; a GPU starts high and halves as it must.
BATCH_TOKENS = {"cpu": 2048, "cuda": 65536, "mps": 16384}
GPU_TEXTS_AT_ONCE = 32  # searches that share their batches

Answer = Any  # float32 logits on the CPU, or a generated text
Classify = Callable[[list[list[int]]], Tensor]  # rows of tokens to logits
_Item = TypeVar("_Item")


class Service(Encoding):
    """Answers texts in batches of similar length. `serve` makes the kind that suits a model.

    Args:
        training: What the model was trained on, for the defences and the attackers that read it.
        fills_batches: Let several texts' searches share batches on a CPU too.
    """

    generates = False

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        task: str | None = None,
        training: TrainingTexts | None = None,
        fills_batches: bool = False,
    ) -> None:
        super().__init__(model, tokenizer, task)
        self.batch_tokens = BATCH_TOKENS.get(model.device.type, BATCH_TOKENS["cpu"])
        self.fills_batches = fills_batches or model.device.type != "cpu"
        self.defence: tuple[Defence, ...] = ()
        self._training = training
        self._detours: list[Callable[[Classify, list[list[int]]], Tensor]] = []
        self._batcher: Batcher | None = None

    @property
    def training(self) -> TrainingTexts:
        if self._training is None:
            raise ValueError("this needs a victim's training texts, which only a Lab supplies")
        return self._training

    @contextmanager
    def defended(self, defence: tuple[Defence, ...]) -> Iterator[None]:
        extras = [each for each in defence if isinstance(each, LabDefence)]
        if extras and self.generates:
            raise ValueError(f"{type(extras[0]).__name__} needs a classifier")
        inner = [each for each in defence if hooks_of(each) or not isinstance(each, LabDefence)]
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

    def for_each(self, work: Callable[[_Item], Any], items: Sequence[_Item]) -> list[Any]:
        """Work on several texts. Unless they share batches, no text meets another, even in rounding."""
        if not self._shares_batches or len(items) < 2:
            return [work(item) for item in items]
        self._batcher = Batcher(GPU_TEXTS_AT_ONCE)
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

    def ask_under_each(self, defences: Sequence[tuple[Defence, ...]], text: str, seed: int) -> list[Answer]:
        """One answer to a text under each defence, all from one seed."""
        return self._under_each(defences, text, seed, self._run)

    def map_batches(
        self, run: Callable[[list[_Item]], Iterable[Any]], items: Sequence[_Item], tokens: Callable[[Any], int] = len
    ) -> list[Any]:
        """`run`'s output for each item. It is given one at a time, unless texts share batches."""
        if not self.fills_batches:
            return [output for item in items for output in run([item])]
        return self._in_batches(lambda batch: run([items[i] for i in batch]), list(map(tokens, items)))

    def exclusively(self, work: Callable[[], _Item]) -> _Item:
        """Use the tokenizer or the model directly, while no other text's thread does."""
        with self._batcher.turn if self._batcher else nullcontext():
            return work()

    def logits(self, batch: dict[str, Tensor]) -> Tensor:
        logits: Tensor = self.model(**batch).logits.float().cpu()
        if not logits.isfinite().all():
            raise FloatingPointError(f"the model's logits overflowed in {self.model.dtype}: use a wider precision")
        return logits

    @property
    def _shares_batches(self) -> bool:
        return self.fills_batches

    def _under_each(self, defences: Sequence[tuple[Defence, ...]], text: str, seed: int, run: Any) -> list[Any]:
        outputs = []
        for defence in defences:
            with self.defended(defence), torch.inference_mode(), row_seeds([seed]):
                outputs.append(run(self.encode([text]))[0])
        return outputs

    def _answer(self, texts: Sequence[str], seeds: Sequence[int] | None) -> list[Answer]:
        rows = self.encode(texts) if texts else []

        def run(batch: list[int]) -> list[Answer]:
            with torch.inference_mode(), row_seeds([seeds[i] for i in batch]) if seeds else nullcontext():
                return self._run([rows[i] for i in batch])

        return self._in_batches(run, list(map(len, rows)))

    def _in_batches(self, run: Callable[[list[int]], Iterable[Any]], lengths: Sequence[int]) -> list[Any]:
        """Hand `run` the places of rows of similar length, as many as memory holds, and put its outputs in order."""
        waiting = sorted(range(len(lengths)), key=lambda i: -lengths[i])
        answers: list[Any] = [None] * len(lengths)
        while waiting:
            longest = lengths[waiting[0]]
            batch = [i for i in waiting[: max(1, self.batch_tokens // longest)] if 2 * lengths[i] > longest]
            try:
                outputs = run(batch)
            except RuntimeError as error:
                if len(batch) == 1 or not hardware.out_of_memory(error):
                    raise
                self.batch_tokens = len(batch) // 2 * longest
                continue
            for i, output in zip(batch, outputs, strict=True):
                answers[i] = output
            del waiting[: len(batch)]
        return answers

    def _run(self, rows: list[list[int]]) -> list[Answer]:
        classify: Classify = lambda rows: self.logits(self.pad(rows))  # noqa: E731
        for through in self._detours:
            classify = partial(through, classify)
        return list(classify(rows))
