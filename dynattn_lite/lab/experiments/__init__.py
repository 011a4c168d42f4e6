"""What to measure. Each experiment makes one record per text."""

from .base import Experiment
from .guided import Guide, Guided
from .noise import Noisy, SwapDistances
from .probes import AttentiveTokens, SwappedAttention, UniformAttention
from .queries import Attack, Predict, Replay
from .released import PredictByRules
from .sweeps import Sweep, classifier_grid, generator_grid
from .triggers import Triggered, TriggerRanks

__all__ = [
    "Attack",
    "AttentiveTokens",
    "Experiment",
    "Guide",
    "Guided",
    "Noisy",
    "Predict",
    "PredictByRules",
    "Replay",
    "SwapDistances",
    "SwappedAttention",
    "Sweep",
    "TriggerRanks",
    "Triggered",
    "UniformAttention",
    "classifier_grid",
    "generator_grid",
]
