"""How near one generated text is to another."""

from sacrebleu.metrics import BLEU

_SENTENCE_BLEU = BLEU(effective_order=True)


def bleu(output: str, reference: str) -> float:
    """sacreBLEU's sentence score, from 0 to 1 as in the paper."""
    if output == reference:  # sacreBLEU would give two empty texts 0
        return 1.0
    score = _SENTENCE_BLEU.sentence_score(output, [reference]).score
    return min(1.0, float(score) / 100)
