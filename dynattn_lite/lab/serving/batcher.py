"""Full batches from searches that each ask a little at a time.

TextAttack's searches block on the model, so each text gets a thread. When every thread is
waiting, their questions go to each model as one list.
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
    def __init__(self) -> None:
        self.turn = threading.RLock()
        self._questions: dict[Answering, list[_Question]] = {}
        self._working = 0
        self._stopped = False

    def run(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        self._working = len(items)

        def work_then_leave(item: Any) -> Any:
            try:
                return work(item)
            finally:
                with self.turn:
                    self._working -= 1
                    self._answer_if_all_wait()

        with ThreadPoolExecutor(len(items)) as threads:
            try:
                return list(threads.map(work_then_leave, items))
            finally:
                self._stopped = True  # after an error or Ctrl-C, the others end at their next question

    def ask(self, answer: Answering, texts: Sequence[str], seeds: Sequence[int] | None) -> list[Any]:
        if self._stopped:
            raise RuntimeError("the other texts of this batch have stopped")
        question = _Question(texts, seeds, Future())
        with self.turn:
            self._questions.setdefault(answer, []).append(question)
            self._answer_if_all_wait()
        return question.reply.result()

    def _answer_if_all_wait(self) -> None:
        if sum(map(len, self._questions.values())) < self._working:
            return
        waiting, self._questions = self._questions, {}
        for answer, questions in waiting.items():
            _reply(answer, questions)


def _reply(answer: Answering, questions: Sequence[_Question]) -> None:
    seeds = [seed for question in questions for seed in question.seeds or ()]
    try:
        answers = iter(answer([text for question in questions for text in question.texts], seeds or None))
    except Exception as error:
        for question in questions:
            question.reply.set_exception(error)
    else:
        for question in questions:
            question.reply.set_result([next(answers) for _ in question.texts])
