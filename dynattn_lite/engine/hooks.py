"""What a defence is: its settings, and the hooks that the engine calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from .attention import ALL
from .batch import Batch
from .layer import Layer

EDITING_HOOKS = ("edit_inputs", "weigh_keys", "mix_values", "at_dropout")


@dataclass(frozen=True)
class Target:
    """What `defend` was given."""

    model: Any
    tokenizer: Any
    stacks: int  # of layers: an encoder-decoder model has two
    generates: bool
    defences: tuple["Defence", ...]


@dataclass
class Site:
    """A place where the model would apply dropout, numbered within its pass.

    A large attention map comes in pieces: `rows` and `queries` say which texts and queries this piece holds.
    """

    defence: "Defence"
    prepared: Any
    number: int = -1
    rows: slice = field(default_factory=lambda: ALL)
    queries: slice = field(default_factory=lambda: ALL)

    def next(self) -> "Site":
        self.number += 1
        return self

    def drop(self, x: Tensor, rows: slice = ALL, queries: slice = ALL) -> Tensor:
        self.rows, self.queries = rows, queries
        return self.defence.at_dropout(x, self)


class Defence:
    """Subclass it as a frozen dataclass, and override `edit_inputs`, `weigh_keys`, `mix_values` or `at_dropout`.

    Attributes:
        layers: Where `weigh_keys` and `mix_values` apply, counted from 0, or from the end if negative. None: all.
        decoder: In an encoder-decoder model, also defend the decoder.
        draws_at_random: Whether one text can get two answers. Your class counts as random, whatever it inherits,
            unless its own body says ``draws_at_random = False``. The lab then spends one draw on each text.

    >>> @dataclass(frozen=True)
    ... class Halve(Defence):
    ...     draws_at_random = False
    ...     def weigh_keys(self, scores, layer):
    ...         return 1 - 0.5 * layer.text
    """

    layers: Sequence[int] | None = None
    decoder = False
    draws_at_random = False

    def check(self, target: Target) -> None:
        """Called by `defend`. Raise if the defence cannot apply."""

    def edit_inputs(self, batch: Batch) -> dict[str, Any]:
        """The arguments to change in a forward pass, such as ``input_ids``."""
        return {}

    def prepare(self, batch: Batch) -> Any:
        """Called once a pass, after `edit_inputs`. Later hooks get the result as ``prepared``."""

    def score_keys(self, layer: Layer) -> Tensor:
        """The scores that `weigh_keys` gets. By default the paper's: the attention that each key receives."""
        return layer.attention_received()

    def weigh_keys(self, scores: Tensor, layer: Layer) -> Tensor:
        """A ``[texts, keys]`` factor on the attention to each key. 1 changes nothing."""
        raise NotImplementedError

    def mix_values(self, maps: Tensor, values: Tensor) -> Tensor:
        """Stands in for ``maps @ values``, for some texts and queries at a time."""
        raise NotImplementedError

    def at_dropout(self, x: Tensor, site: Site) -> Tensor:
        """Stands in for dropout, wherever the model would apply it in training."""
        raise NotImplementedError

    def attend(self, layer: Layer, site: Site | None) -> Tensor | None:
        """A short cut for `weigh_keys`: the whole layer's output from a kernel, or None to go the usual way."""
        return None


def hooks_of(defence: Defence) -> list[str]:
    return [hook for hook in EDITING_HOOKS if getattr(type(defence), hook) is not getattr(Defence, hook)]
