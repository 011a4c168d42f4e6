"""Full batches from searches that each ask a little at a time.

TextAttack's searches block on the model, so each text gets a thread. When every thread is
waiting, their questions go to each model as one list. A text that ends hands its thread to the next.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

Answering = Callable[[Sequence[str], Sequence[int] | None], Sequence[Any]]  # texts and their seeds, to answers


class _Question(NamedTuple):
    texts: Sequence[str]
    seeds: Sequence[int] | None
    reply: Future[list[Any]]


class Batcher:
    """Works on `width` items at once. Whoever holds `lock` has the models and their tokenizers to itself."""

    def __init__(self, width: int) -> None:
        self._width = width
        self.lock = threading.RLock()
        self._questions: dict[Answering, list[_Question]] = {}
        self._unfinished = 0
        self._stopped = False

    def run(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        self._unfinished = len(items)

        def work_then_leave(item: Any) -> Any:
            try:
                return work(item)
            finally:
                with self.lock:
                    self._unfinished -= 1
                    self._answer_if_all_wait()

        with ThreadPoolExecutor(self._width) as threads:
            try:
                with self.lock:  # or the pool could count on a thread that has ended one text, and start too few
                    results = threads.map(work_then_leave, items)
                return list(results)
            finally:
                with self.lock:  # after an error or Ctrl-C, the others end at their next question
                    self._stopped = True
                    self._answer_if_all_wait()

    def ask(self, answer: Answering, texts: Sequence[str], seeds: Sequence[int] | None) -> list[Any]:
        question = _Question(texts, seeds, Future())
        with self.lock:
            if self._stopped:
                raise RuntimeError("the other texts of this batch have stopped")
            self._questions.setdefault(answer, []).append(question)
            self._answer_if_all_wait()
        return question.reply.result()

    def _answer_if_all_wait(self) -> None:
        asking = sum(map(len, self._questions.values()))
        running = min(self._unfinished, self._width)
        if asking < running and not self._stopped:
            return
        waiting, self._questions = self._questions, {}
        for answer, questions in waiting.items():
            _reply(answer, questions)


def _reply(answer: Answering, questions: Sequence[_Question]) -> None:
    texts = [text for question in questions for text in question.texts]
    seeds = [seed for question in questions for seed in question.seeds or ()]
    try:
        answers = answer(texts, seeds or None)
    except Exception as error:
        for question in questions:
            question.reply.set_exception(error)
        return
    start = 0
    for question in questions:
        end = start + len(question.texts)
        question.reply.set_result(list(answers[start:end]))
        start = end
