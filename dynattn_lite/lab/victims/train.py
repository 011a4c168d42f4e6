"""Seeded training of a classifier, by each of the paper's tuning methods."""

import importlib.util
from pathlib import Path
from typing import Any

import torch

from ..data import DataError
from ..serving.models import load_classifier
from ..support import hardware
from . import bottleneck
from .backdoors import POR, BadNets, check_readable
from .fitting import TrainConfig, fit
from .hardening import AdversarialTraining, Bottleneck
from .por import plant
from .spec import Victim
from .tuning import apply_tuning


def train(victim: Victim, checkpoint_file: Path | None = None) -> tuple[Any, Any]:
    """The trained model and its tokenizer. Torch's global random state is left as it was.

    Now and then it saves to `checkpoint_file`, and it resumes from that file if it exists.
    """
    assert victim.data is not None
    texts = victim.data.view()[: victim.train_texts]
    if not texts:
        raise DataError(f"{victim.data.name} has no training texts")
    needs_textattack = isinstance(victim.hardening, AdversarialTraining) and victim.hardening.recipe.needs_textattack
    if needs_textattack and not importlib.util.find_spec("textattack"):
        raise ModuleNotFoundError("adversarial training needs TextAttack: install this project with its [attack] extra")
    device = hardware.device()
    with hardware.fork_rng(), hardware.with_gradients(), hardware.ever_new_shapes():
        torch.manual_seed(victim.seed)
        model, tokenizer = load_classifier(victim.model, victim.data.classes)
        if victim.backdoor:
            check_readable(victim.backdoor.triggers, tokenizer)
        if isinstance(victim.backdoor, BadNets):
            texts = victim.backdoor.poison(texts, len(victim.data.classes), victim.seed)
        elif isinstance(victim.backdoor, POR):
            plant(model.to(device).base_model, tokenizer, victim.backdoor, victim.seed)
        if isinstance(victim.hardening, Bottleneck):
            bottleneck.insert(model, victim.hardening.width)
        model = apply_tuning(model, tokenizer, victim).to(device).train()
        config = TrainConfig(
            name=victim.name,
            epochs=victim.epochs,
            learning_rate=victim.learning_rate,
            seed=victim.seed,
            hardening=victim.hardening,
        )
        fit(model, tokenizer, texts, config=config, checkpoint_file=checkpoint_file)
        if isinstance(victim.hardening, Bottleneck):
            bottleneck.fold(model)
    model.eval().cpu()
    torch.cuda.empty_cache()  # for the workers
    return model, tokenizer
