"""One attacker's or one user's queries."""

from collections.abc import Sequence

from .service import Answer, Service


class Client:
    """One user of a service. Every query is counted, and every query of a defended model is a fresh draw."""

    def __init__(self, service: Service, seed: int) -> None:
        self.service = service
        self.seed = seed
        self.queries = 0
        self._known: dict[str, Answer] = {}

    def __call__(self, texts: Sequence[str]) -> list[Answer]:
        if self.service.defence:
            return self._draw(texts)
        # An undefended model would only repeat itself, so it is asked about each text once.
        self.queries += len(texts)
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        if new:
            self.remember(new, self.service.ask(new))
        return [self._known[text] for text in texts]

    def remember(self, texts: Sequence[str], answers: Sequence[Answer]) -> None:
        """Keep answers that were computed on the side. A defended model's must be fresh draws, and serve one query."""
        self._known.update(zip(texts, answers, strict=True))

    def next_seeds(self, count: int) -> list[int]:
        """Count so many queries, and return the seed of each one's draws."""
        first = self.seed * 2**15 + self.queries
        self.queries += count
        return [seed % 2**63 for seed in range(first, first + count)]

    def _draw(self, texts: Sequence[str]) -> list[Answer]:
        seeds = self.next_seeds(len(texts))
        answers = [self._known.pop(text, None) for text in texts]
        new = [i for i, answer in enumerate(answers) if answer is None]
        if new:
            drawn = self.service.ask([texts[i] for i in new], [seeds[i] for i in new])
            for i, answer in zip(new, drawn, strict=True):
                answers[i] = answer
        return answers
