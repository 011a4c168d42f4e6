"""The settings of defences, in a reader's words."""

from collections.abc import Sequence

from ...defences import Defence, DefensiveDropout, DynamicAttention, ProTransformer
from ..variants import HideRare, LatentNoise, Proofread, RareAndAttended, Vote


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
        case RareAndAttended(count=count, setting=setting):
            return f"count {count}, {_one(setting)}"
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
