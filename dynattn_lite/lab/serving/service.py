"""A classifier as an attacker meets it: texts go in, and logits come out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, ClassVar, TypeVar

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

# Tokens per forward pass. More gains nothing on a CPU; a GPU starts high and halves as it must.
BATCH_TOKENS = {"cpu": 2048, "cuda": 65536, "mps": 16384}
GPU_TEXTS_AT_ONCE = 32  # searches that share their batches

Answer = Any  # float32 logits on the CPU, or a generated text
Classify = Callable[[list[list[int]]], Tensor]  # rows of tokens to logits
_Item = TypeVar("_Item")


class LabDefence(Defence):
    """A defence of a whole service, which sees texts and answers and not only layers. `defend` cannot apply one."""

    fixes_the_draws: ClassVar[bool] = False
    reads_training_texts: ClassVar[bool] = False

    def for_defend(self, service: Service) -> tuple[Defence, ...]:
        """What to hand to `defend`."""
        return ()

    def around(self, service: Service) -> AbstractContextManager[Any]:
        """Whatever else must hold while the service answers."""
        return nullcontext()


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
        self._wrappers: list[Callable[[Classify, list[list[int]]], Tensor]] = []
        self._batcher: Batcher | None = None

    @property
    def training(self) -> TrainingTexts:
        if self._training is None:
            raise ValueError("this needs a victim's training texts, which only a Lab supplies")
        return self._training

    @contextmanager
    def defended(self, defence: tuple[Defence, ...]) -> Iterator[None]:
        """Answer under these defences for the length of the block."""
        lab_defences = [each for each in defence if isinstance(each, LabDefence)]
        model_defences = [each for each in defence if hooks_of(each) or not isinstance(each, LabDefence)]
        for each in lab_defences:
            if self.generates:
                raise ValueError(f"{type(each).__name__} needs a classifier")
            model_defences.extend(each.for_defend(self))
        lab_defences.sort(key=lambda each: each.fixes_the_draws)  # fixed draws must enclose any vote

        with ExitStack() as stack:
            self.defence = defence
            stack.callback(setattr, self, "defence", ())
            if model_defences:
                stack.enter_context(defend(self.model, *model_defences, tokenizer=self.tokenizer))
            for each in lab_defences:
                stack.enter_context(each.around(self))
            yield

    @contextmanager
    def classifying(self, through: Callable[[Classify, list[list[int]]], Tensor]) -> Iterator[None]:
        """Send every batch through a function, which is also handed the way that it would have gone."""
        self._wrappers.append(through)
        try:
            yield
        finally:
            self._wrappers.pop()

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
        if self._batcher:
            return self._batcher.ask(self._answer, texts, seeds)
        return self._answer(texts, seeds)

    def ask_helper(self, helper: Answering, texts: Sequence[str]) -> Sequence[Any]:
        """Ask an attack's own model, such as its sentence encoder. On a GPU, searches share its batches too."""
        if self._batcher and self.fills_batches:
            return self._batcher.ask(helper, texts, None)
        return helper(texts, None)

    def ask_under_each(self, defences: Sequence[tuple[Defence, ...]], text: str, seed: int) -> list[Answer]:
        """One answer to a text under each defence, all from one seed."""
        return self._under_each(defences, text, seed=seed, run=self._run)

    def map_batches(
        self, run: Callable[[list[_Item]], Iterable[Any]], items: Sequence[_Item], tokens: Callable[[Any], int] = len
    ) -> list[Any]:
        """`run`'s output for each item. It is given one at a time, unless texts share batches."""
        if self.fills_batches:
            return self._in_batches(run, items, list(map(tokens, items)))
        return [output for item in items for output in run([item])]

    def exclusively(self, work: Callable[[], _Item]) -> _Item:
        """Use the tokenizer or the model directly, while no other text's thread does."""
        with self._batcher.lock if self._batcher else nullcontext():
            return work()

    def logits(self, batch: dict[str, Tensor]) -> Tensor:
        logits: Tensor = self.model(**batch).logits.float().cpu()
        self.check_finite(logits)
        return logits

    def check_finite(self, values: Tensor) -> None:
        """Raise the error on which a `Lab` goes back from float16 to float32."""
        if not math.isfinite(values.sum(dtype=torch.float32).item()):  # one operation, where `isfinite` takes several
            raise FloatingPointError(f"the model overflowed in {self.model.dtype}: use a wider precision")

    @property
    def _shares_batches(self) -> bool:
        return self.fills_batches

    def _under_each(self, defences: Sequence[tuple[Defence, ...]], text: str, *, seed: int, run: Any) -> list[Any]:
        outputs = []
        for defence in defences:
            with self.defended(defence), torch.inference_mode(), row_seeds([seed]):
                outputs.append(run(self.encode([text]))[0])
        return outputs

    def _answer(self, texts: Sequence[str], seeds: Sequence[int] | None) -> list[Answer]:
        if not texts:
            return []
        rows = self.encode(texts)

        def run(indices: list[int]) -> list[Answer]:
            with row_seeds([seeds[i] for i in indices]) if seeds else nullcontext():
                return self._run([rows[i] for i in indices])

        with torch.inference_mode():
            return self._in_batches(run, range(len(rows)), list(map(len, rows)))

    def _in_batches(
        self, run: Callable[[list[_Item]], Iterable[Any]], items: Sequence[_Item], lengths: Sequence[int]
    ) -> list[Any]:
        """Hand `run` items of similar length, as many as memory holds, and return its outputs in the items' order."""
        waiting = sorted(range(len(items)), key=lengths.__getitem__, reverse=True)
        outputs: list[Any] = [None] * len(items)

        def run_first(size: int) -> Iterable[Any]:
            return run([items[i] for i in waiting[:size]])

        while waiting:
            longest = lengths[waiting[0]]
            wanted = min(len(waiting), max(1, self.batch_tokens // longest))
            while 2 * lengths[waiting[wanted - 1]] <= longest:  # such a row would be mostly padding
                wanted -= 1
            results, size = hardware.fit_in_memory(run_first, wanted)
            if size < wanted:
                self.batch_tokens = size * longest
            for index, result in zip(waiting[:size], results, strict=True):
                outputs[index] = result
            del waiting[:size]
        return outputs

    def _run(self, rows: list[list[int]]) -> list[Answer]:
        classify: Classify = self._classify
        for wrapper in self._wrappers:
            classify = partial(wrapper, classify)
        return list(classify(rows).unbind())

    def _classify(self, rows: list[list[int]]) -> Tensor:
        return self.logits(self.pad(rows))
