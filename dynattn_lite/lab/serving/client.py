"""One attacker's or one user's queries."""

from collections.abc import Sequence

from .service import Answer, Service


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
