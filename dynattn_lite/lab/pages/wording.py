"""A reader's words for defences, measures, models and attacks. One thing has one name in the whole book."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...defences import Defence, DefensiveDropout, DynamicAttention, ProTransformer
from ..studies.profiles import Profile
from ..variants import HideRare, LatentNoise, Vote
from ..victims import Victim

_WORDS = {
    "none": "no defence",
    "tuned": "dynamic attention, tuned",
    "default": "dynamic attention, β = 0.6",
    "ACC": "clean accuracy (ACC)",
    "change in ACC": "change in clean accuracy",
    "ASR_S": "transfer attack success (ASR_S)",
    "ASR_M": "success within ten tries (ASR_M)",
    "ASR_D": "dynamic transfer success (ASR_D)",
    "ASR_Q": "query attack success (ASR_Q)",
    "Query": "queries per text (Query)",
    "Query, successes": "queries per success",
    "ACC under attack": "accuracy under query attack",
    "ACC under transfer": "accuracy under transfer attack",
    "ACC under resubmission": "accuracy under transfer attack, ten tries",
    "σ_CLEAN": "deviation on clean texts (σ_CLEAN)",
    "σ_ADV": "deviation on adversarial examples (σ_ADV)",
    "AdversarialTraining": "A2T adversarial training",
    "Bottleneck": "information bottleneck",
    "FreeLB": "FreeLB++",
    "Sparring": "adversarial training",
    "Practice": "trained with the defence",
    "unpractised": "an informed attacker",
    "textbugger": "TextBugger",
    "textfooler": "TextFooler",
    "pwws": "PWWS",
    "a2t": "A2T",
    "amazon": "Amazon reviews",
    "yelp": "Yelp reviews",
    "twitter": "tweets",
    "enron": "e-mails",
    "sample": "film reviews",
    "french": "English to French",
    "german": "English to German",
    "summary": "summaries",
    "all-MiniLM-L6-v2": "MiniLM",
    "all-MiniLM-L12-v2": "MiniLM-L12",
    "bert-base-cased": "BERT-base",
    "bert-base-uncased": "BERT-base, uncased",
    "bert-large-cased": "BERT-large",
    "bert-large": "BERT-large with LoRA",
    "bert-large-prefix": "BERT-large with a prefix",
    "bert-large-prompt": "BERT-large with a prompt",
    "distilbert-base-uncased-finetuned-sst-2-english": "DistilBERT",
    "distilroberta-base": "DistilRoBERTa",
    "albert-base-v2": "ALBERT",
    "distilgpt2": "DistilGPT-2",
    "gpt2": "GPT-2",
    "t5-small": "T5-small",
    "t5-base": "T5-base",
    "SmolLM2-135M-Instruct": "SmolLM2",
}
_in_this_run: dict[str, str] = {}


def word(label: Any) -> str:
    """The reader's word for a label, such as ``ASR_S``, ``larger`` or a model's name. Any other stays as it is."""
    name = str(label)
    return _in_this_run.get(name) or _WORDS.get(name, name)


def in_full(victim: Victim) -> str:
    """Such as ``MiniLM (Amazon reviews, prompt, adversarial training)``."""
    name = word(Path(victim.model).name)
    if not victim.data:
        return name
    details = [word(victim.data.name)]
    if victim.tuning != "fine":
        details.append(victim.tuning)
    for training in filter(None, (victim.backdoor, victim.hardening)):
        details.append(word(type(training).__name__))
    return f"{name} ({', '.join(details)})"


def name_victims(profile: Profile, own_model: str | None = None) -> None:
    """Make `word` name the models that a run really uses for ``fine``, ``larger``, ``gpt`` and the other tunings."""
    encoder = word(Path(own_model or profile.encoder).name)
    _in_this_run.update(
        fine=encoder,
        prefix=f"{encoder} with a prefix",
        prompt=f"{encoder} with a prompt",
        head=f"{encoder}'s head",
        larger=word(Path(profile.headline).name),
        largest=word(Path(profile.largest).name),
        gpt=word(Path(profile.decoder).name),
        t5=word(Path(profile.generator).name),
    )
    if own_model:  # so that the kinds stay apart
        _in_this_run.update(larger=f"{encoder} (larger)", gpt="the decoder")


def with_beta(setting: DynamicAttention) -> str:
    """A name for a column or a bar, such as ``dynamic attention, β = 0``."""
    return f"dynamic attention, β = {setting.beta:g}"


def in_words(setting: DynamicAttention) -> str:
    """Such as ``β = 0.6 with m from 10% to 20%``."""
    m = f"m_a = {setting.keep:.0%} and m_b" if setting.keep else "m"
    return f"β = {setting.beta:g} with {m} from {setting.m[0]:.0%} to {setting.m[1]:.0%}"


def briefly(setting: Sequence[Defence]) -> str:
    """Short enough for a table's cell."""
    return "; ".join(filter(None, map(_one, setting)))


def _one(defence: Defence) -> str:
    match defence:
        case DynamicAttention(beta=beta, m=(low, high), layers=layers):
            m = f"{low:.0%}" if low == high else f"{100 * low:.0f}–{high:.0%}"
            where = "" if layers is None else f", layers {' '.join(map(str, layers))}"
            return f"β {beta:g}, m {m}{where}".replace("-", "−")
        case HideRare(count=count):
            return f"count {count}"
        case DefensiveDropout(rate=rate):
            return f"rate {rate:g}"
        case LatentNoise(size=size):
            return f"size {size:g}"
        case ProTransformer(gamma=gamma):
            return f"γ {gamma:g}"
        case Vote(draws=draws):
            return f"{draws} votes"
    return ""
