"""A reader's words for defences, measures, models and attacks. One thing has one name in the whole book."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...defences import Defence, DefensiveDropout, DynamicAttention, ProTransformer
from ..studies.profiles import Profile
from ..variants import HideRare, LatentNoise, Proofread, Vote
from ..victims import Victim

_WORDS = {
    "none": "no defence",
    "dynamic attention": "the paper's setting",
    "tuned": "the tuned setting",
    "default": "the default setting",
    "ACC": "clean accuracy",
    "change in ACC": "change in clean accuracy",
    "ASR_S": "ready-made texts that work",
    "ASR_M": "ready-made texts that work in ten tries",
    "ASR_D": "wins that hold when sent again",
    "ASR_Q": "query attacks that win",
    "Query": "queries per text",
    "Query, successes": "queries per win",
    "ACC under attack": "accuracy under queries",
    "ACC under transfer": "accuracy on ready-made texts",
    "ACC under resubmission": "accuracy on ready-made texts, sent ten times",
    "σ_CLEAN": "spread on clean texts",
    "σ_ADV": "spread on adversarial texts",
    "AdversarialTraining": "adversarial training",
    "Bottleneck": "bottleneck",
    "Sparring": "hardened",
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
    "distilbert-base-uncased-finetuned-sst-2-english": "DistilBERT",
    "distilroberta-base": "DistilRoBERTa",
    "albert-base-v2": "ALBERT",
    "distilgpt2": "DistilGPT-2",
    "gpt2": "GPT-2",
    "t5-small": "T5-small",
    "SmolLM2-135M-Instruct": "SmolLM2",
}
_in_this_run: dict[str, str] = {}


def word(label: Any) -> str:
    """The reader's word for a label, such as ``ASR_S``, ``larger`` or a model's name. Any other stays as it is."""
    name = str(label)
    return _in_this_run.get(name) or _WORDS.get(name, name)


def in_full(victim: Victim) -> str:
    """Such as ``MiniLM (Amazon reviews, prompt, adversarial training)``."""
    parts = [word(victim.data.name), victim.tuning] if victim.data else []
    parts += [word(type(each).__name__) for each in (victim.backdoor, victim.hardening) if each]
    details = ", ".join(part for part in parts if part != "fine")
    return word(Path(victim.model).name) + f" ({details})" * bool(details)


def name_victims(profile: Profile, changed: Mapping[str, Any]) -> None:
    """Make `word` true of a run with this profile, and with these parameters changed."""
    _in_this_run.clear()
    models = {"fine": profile.encoder, "larger": profile.headline, "gpt": profile.decoder}
    names = {kind: word(Path(changed.get("model") or model).name) for kind, model in models.items()}
    if changed.get("model"):  # so that the kinds stay apart
        names |= {"larger": f"{names['larger']} (larger)", "gpt": "the decoder"}
    names |= {kind: f"{names['fine']} with a {kind}" for kind in ("prefix", "prompt")}
    _in_this_run.update(names, head=f"{names['fine']}'s head")
    if changed.keys() & {"beta", "m_low", "m_high", "keep"}:
        _in_this_run["dynamic attention"] = "your setting"


def points(change: Any) -> str:
    """The size of a difference for a sentence: ``10 points``, or ``0.9 points`` under three."""
    size = abs(100 * change.value)
    return f"{size:.{int(size < 3)}f} points" if change.n else "no data"


def percent(share: Any) -> str:
    return f"{share.value:.0%}" if share.n else "no data"


def moves(change: Any, what: str) -> str:
    """``raises accuracy by 12 points``, ``lowers …``, or ``makes no clear difference to accuracy``."""
    if not (change.low > 0 or change.high < 0):
        return f"makes no clear difference to {what}"
    size = points(change) if change.unit == "points" else change.number(abs(change.value))
    return f"{'raises' if change.value > 0 else 'lowers'} {what} by {size}"


def listed(labels: Sequence[Any], otherwise: str = "none") -> str:
    """``a, b and c``, in a reader's words."""
    *most, last = [word(each) for each in labels] or [otherwise]
    return f"{', '.join(most)} and {last}" if most else last


def in_words(setting: DynamicAttention) -> str:
    """For a sentence."""
    m = f"m_a = {setting.keep:.0%} and m_b" if setting.keep else "m"
    return f"β = {setting.beta:g} with {m} from {setting.m[0]:.0%} to {setting.m[1]:.0%}"


def named(setting: DynamicAttention, papers: DynamicAttention) -> str:
    return "the paper's setting" if setting == papers else in_words(setting)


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
        case Proofread(odds=odds):
            return f"odds {odds:g}".replace("inf", "∞")
        case DefensiveDropout(rate=rate):
            return f"rate {rate:g}"
        case LatentNoise(size=size):
            return f"size {size:g}"
        case ProTransformer(gamma=gamma):
            return f"γ {gamma:g}"
        case Vote(draws=draws):
            return f"{draws} votes"
    return ""
