"""The paper's two goals. Neither caches outputs, which would freeze one draw of a random model."""

from typing import Any

import numpy as np
import torch
from textattack.goal_functions import TextToTextGoalFunction, UntargetedClassification
from torch import Tensor

from ...support.bleu import bleu

_WHOLE_LIST = 2**20  # the service sorts and batches


def _settings(max_queries: int | None) -> dict[str, Any]:
    return {"use_cache": False, "model_batch_size": _WHOLE_LIST, "query_budget": max_queries or float("inf")}


class ConfidentlyWrong(UntargetedClassification):
    """A wrong label comes first, with a probability above `confidence`. Whom to skip is decided elsewhere."""

    def __init__(
        self, wrapper: Any, confidence: float, max_queries: int | None = None, draws: int = 1, confirm: int = 0
    ) -> None:
        super().__init__(wrapper, allow_skip=False, **_settings(max_queries and max_queries // draws))
        self.confidence, self.draws, self.confirm = confidence, draws, confirm

    def probabilities(self, model_output: Any) -> Any:
        return model_output

    def _call_model_uncached(self, texts: list[Any]) -> Any:
        """As an array, because TextAttack reads each row several times, and a tensor's rows are slow to read."""
        outputs = np.asarray(self._mean_of(self.draws, texts))
        if not self.confirm:
            return outputs
        hits = [i for i, row in enumerate(outputs) if self._is_goal_complete(row, None)]
        if hits:
            # The draws that raised the hope are left out, or their luck would count again.
            outputs[hits] = self._mean_of(self.confirm, [texts[i] for i in hits]).numpy()
        return outputs

    def _mean_of(self, draws: int, texts: list[Any]) -> Any:
        if draws == 1 or not texts:
            return super()._call_model_uncached(texts)
        outputs = super()._call_model_uncached([text for text in texts for _ in range(draws)])
        return outputs.unflatten(0, (len(texts), draws)).mean(1)

    def _process_model_outputs(self, _inputs: Any, logits: Tensor) -> Tensor:
        return logits.softmax(-1)  # TextAttack would skip this for logits that happen to sum to 1

    def _is_goal_complete(self, model_output: Any, _text: Any) -> bool:
        label = int(model_output.argmax())
        return label != self.ground_truth_output and float(self.probabilities(model_output)[label]) > self.confidence

    def _get_score(self, model_output: Any, _text: Any) -> float:
        # With many classes, lowering the true one need not raise any single other one.
        wrong = model_output.tolist()
        true = wrong.pop(self.ground_truth_output)
        if len(wrong) == 1:
            return float(np.float32(1 - true))  # rounded as TextAttack rounds it
        return (1 + max(wrong) - true) / 2


class ByMargin(ConfidentlyWrong):
    """The same goal, with logits in place of probabilities, which stop telling candidates apart as they near 1."""

    _first_lead: float | None = None

    def probabilities(self, model_output: Any) -> Any:
        return torch.as_tensor(model_output).softmax(-1)

    def _process_model_outputs(self, _inputs: Any, logits: Tensor) -> Tensor:
        return logits

    def _get_score(self, model_output: Any, _text: Any) -> float:
        """The share of the true label's first lead that is gone. PWWS multiplies scores, so they must start at 0."""
        wrong = model_output.tolist()
        lead = wrong.pop(self.ground_truth_output) - max(wrong)
        if self._first_lead is None:
            self._first_lead = lead
        return float((self._first_lead - lead) / (abs(self._first_lead) or 1))


class LowestBleu(TextToTextGoalFunction):
    """The output is as far as possible from the reference. The search ends when no word may change."""

    def __init__(self, wrapper: Any, max_queries: int | None = None) -> None:
        super().__init__(wrapper, maximizable=True, allow_skip=False, **_settings(max_queries))

    def _is_goal_complete(self, _output: str, _text: Any) -> bool:
        return False

    def _get_score(self, model_output: str, _text: Any) -> float:
        return 1 - bleu(model_output, self.ground_truth_output)
