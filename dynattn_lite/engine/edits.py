"""What happens to one layer's attention: it may be replaced, scored, weighed and recorded."""

import torch
from torch import Tensor

from .attention import ALL
from .hooks import Defence
from .layer import Layer, Recording


class LayerEdits:
    """The defences and recordings that apply to one layer in one forward pass."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.weigher: Defence | None = None  # the defence with `weigh_keys`
        self.mixer: Defence | None = None  # the defence with `mix_values`
        self.recordings: list[Recording] = []
        self.map_recordings: list[Recording] = []  # those of them that keep maps
        self.kept_factors: list[Tensor] | None = None  # of each group of texts, if a cache needs them

    @property
    def needs_scores(self) -> bool:
        return self.weigher is not None or bool(self.recordings)

    @property
    def needs_whole_map(self) -> bool:
        return self.layer.replacement is not None or bool(self.map_recordings)

    @property
    def changes_map(self) -> bool:
        """Whether the stock kernel is out of the question, even on scaled values."""
        return self.mixer is not None or self.layer.replacement is not None

    @property
    def only_weighs(self) -> bool:
        """Whether nothing needs the map or the factors afterwards."""
        return not self.changes_map and not self.recordings and self.kept_factors is None

    def factors(self, builds_graph: bool = True) -> Tensor:
        """Score, weigh and record the keys. The factors scale a map's columns or, equally, the rows of V."""
        layer = self.layer
        with torch.set_grad_enabled(builds_graph and torch.is_grad_enabled()):
            scores = layer.attention_received() if self.weigher is None else self.weigher.score_keys(layer)
        factors = torch.ones_like(scores) if self.weigher is None else self.weigher.weigh_keys(scores, layer)
        if not isinstance(factors, Tensor) or factors.shape != scores.shape:
            raise ValueError(f"weigh_keys must return a tensor of the scores' shape, {list(scores.shape)}")
        self._record(scores, factors)
        if self.kept_factors is not None:
            self.kept_factors.append(factors)
        return factors.to(layer.dtype)

    def mix(self, maps: Tensor, values: Tensor) -> Tensor:
        return maps @ values if self.mixer is None else self.mixer.mix_values(maps, values)

    def edit_map(self, maps: Tensor, logits: Tensor) -> Tensor:
        """The paper's A', for a model that builds its maps itself."""
        layer = self.layer
        layer.look_at(maps, ALL, [ALL])
        maps = layer.replaced(maps)
        layer.whole = maps, logits
        if self.needs_scores:
            maps = maps * self.factors()[:, None, None, :]
        return maps

    def _record(self, scores: Tensor, factors: Tensor) -> None:
        layer = self.layer
        for recording in self.map_recordings:
            recording.maps.append(layer.maps(ALL)[0].detach())
        for recording in self.recordings:
            recording.scores.append(scores)
            recording.chosen.append(factors != 1 if layer.chosen is None else layer.chosen)
            recording.candidates.append(layer.text)
