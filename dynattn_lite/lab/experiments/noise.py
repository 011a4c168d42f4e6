"""The robustness analysis (section VII): how far real swaps move an embedding, and what noise of that size does."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...defences import Defence
from ...engine.draws import row_seeds
from ...engine.tokens import SpecialTokens
from ..attacks import apply_edits
from ..data import Data
from ..serving import Client, Service
from ..support import hardware
from ..support.keys import seed_from
from ..support.validation import check_count
from ..victims import Victim
from .base import Case, Experiment, Record
from .probes import Probe

_FIRST_BATCH = 5  # most texts that fail at all fail at once


@dataclass(frozen=True)
class SwapDistances(Probe):
    """Fig. 15. The Euclidean distance between the embeddings of each word that an attack replaced and of the new one.

    A word of several tokens has no one embedding, so such swaps are counted but not measured.
    """

    def probe(self, service: Service, cases: Sequence[Case]) -> list[Record]:
        return [self._distances(service, case) for case in cases]

    def _distances(self, service: Service, case: Case) -> Record:
        assert case.attack is not None
        table = service.model.get_input_embeddings().weight
        distances = []
        for pair in swapped_words(case.text.text, case.attack["edits"]):
            old, new = service.tokenizer([f" {word}" for word in pair], add_special_tokens=False)["input_ids"]
            if len(old) == len(new) == 1 and old != new and service.tokenizer.unk_token_id not in old + new:
                distances.append(round(float((table[old[0]].float() - table[new[0]].float()).norm()), 4))
        return {"swaps": len(case.attack["edits"]), "distances": distances}


@dataclass(frozen=True)
class Noisy(Experiment):
    """Figs. 7, 16 and 17. Add Gaussian noise to some tokens' embeddings, in many copies of each text.

    A record holds, for each distance, how many copies were classified rightly before the first mistake.
    Every defence meets the same copies, each on a fresh draw.

    Args:
        victim: A classifier.
        data: The texts.
        share: The share of a text's tokens that get noise, rounded down but at least one.
        distances: The lengths of the noise. Each of d dimensions gets a deviation of distance / √d.
        defence: A defence or a tuple of them. Default: none.
        n: How many texts, from the start of the split.
        copies: How many noisy copies of a text to try at each distance.
        seed: Chooses the noise and the draws.
    """

    victim: Victim
    data: Data
    share: float
    distances: tuple[float, ...]
    defence: tuple[Defence, ...] = ()
    _: KW_ONLY
    n: int = field(metadata={"keyed": False})
    copies: int = 50
    seed: int = 0
    texts_per_task: ClassVar[int] = 1

    def __post_init__(self) -> None:
        check_count("copies", self.copies)
        if not 0 < self.share <= 1:
            raise ValueError(f"share must be above 0 and at most 1, not {self.share!r}")
        object.__setattr__(self, "share", float(self.share))
        object.__setattr__(self, "distances", tuple(map(float, self.distances)))
        if not self.distances or not all(0 <= each < math.inf for each in self.distances):
            raise ValueError(f"distances must list at least one length, and none below 0: {self.distances!r}")
        self._check()
        if self.victim.task is not None:
            raise ValueError("the robustness analysis needs a classifier")

    @property
    def draws(self) -> int:
        return self.copies * len(self.distances)

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        client = Client(service, self.seed_for(case.text))
        survived = []
        for distance in self.distances:
            survived.append(service.exclusively(partial(self._survived, client, case, truth=truth, distance=distance)))
        return {"survived": survived}

    def _survived(self, client: Client, case: Case, *, truth: int, distance: float) -> int:
        service = client.service
        (ids,) = service.encode([case.text.text])
        is_text = SpecialTokens.of(service.tokenizer).in_ids(torch.tensor([ids]), None).text[0]
        width = service.model.get_input_embeddings().embedding_dim
        rng = torch.Generator().manual_seed(seed_from(self.seed, case.text.id, self.share, distance))
        done = 0
        while done < self.copies:
            size = min(self.copies - done, max(1, service.batch_tokens // len(ids)), 3 * done or _FIRST_BATCH)
            noise = torch.stack([draw_noise(is_text, self.share, distance, width, rng) for _ in range(size)])
            wrong = _noisy_logits(client, ids, noise).argmax(-1) != truth
            if wrong.any():
                first = int(wrong.int().argmax())
                client.queries -= size - first - 1  # so that later draws do not depend on the size of a batch
                return done + first
            done += size
        return done


def draw_noise(own: Tensor, share: float, distance: float, width: int, rng: torch.Generator) -> Tensor:
    """``[tokens, width]`` noise, zero but for a random share of the tokens that `own` marks."""
    places = own.nonzero()[:, 0]
    count = max(1, math.floor(round(share * len(places), 9)))
    chosen = places[torch.randperm(len(places), generator=rng)[:count]]
    noise = torch.zeros(len(own), width)
    noise[chosen] = torch.randn(len(chosen), width, generator=rng) * distance / math.sqrt(width)
    return noise


def swapped_words(text: str, edits: Sequence[Sequence[Any]]) -> Iterator[tuple[str, str]]:
    """Each edit, widened from the characters that changed to the whole word before and after."""
    for start, end, new in edits:
        head, tail = re.split(r"[^\w'-]", text[:start])[-1], re.split(r"[^\w'-]", text[end:])[0]
        yield head + text[start:end] + tail, head + new + tail
        text = apply_edits(text, [(start, end, new)])


def _noisy_logits(client: Client, ids: list[int], noise: Tensor) -> Tensor:
    """One query for each copy's noise, in batches that the GPU's memory holds."""
    service = client.service
    seeds = client.next_seeds(len(noise))

    def in_batches_of(size: int) -> Tensor:
        logits = []
        for start in range(0, len(noise), size):
            with row_seeds(seeds[start : start + size]):
                logits.append(_logits(service, ids, noise[start : start + size]))
        return torch.cat(logits)

    logits, size = hardware.fit_in_memory(in_batches_of, len(noise))
    if size < len(noise):
        service.batch_tokens = size * len(ids)
    return logits


def _logits(service: Service, ids: list[int], noise: Tensor) -> Tensor:
    def add_noise(_module: Any, _inputs: Any, embeddings: Tensor) -> Tensor:
        if embeddings.shape != noise.shape:  # the defence looks up special tokens in the same table
            return embeddings
        return embeddings + noise.to(embeddings)

    with service.model.get_input_embeddings().register_forward_hook(add_noise), torch.inference_mode():
        return service.logits(service.pad([ids] * len(noise)))
