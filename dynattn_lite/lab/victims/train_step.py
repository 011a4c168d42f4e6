"""From one batch of texts to clipped gradients."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...engine.first_token import finish_first_token_alone
from ..data import Text
from ..serving.models import batch_tokenizer, max_tokens
from ..support import hardware
from .adversaries import freelb
from .alignment import Alignment
from .batches import encode
from .consistency import WordConsistency
from .copies import CopyMaker
from .hardening import Bottleneck, FreeLB, Hardening, Sparring, copies_of

_MAX_GRAD_NORM = 1.0
_FIRST_SCALE, _STEPS_PER_DOUBLING = 2**16, 2000  # of the loss in float16, as in torch's GradScaler


class TrainStep:
    """Computes the gradients of the weights that take them. `loss_scale` is float16's, and 0 once that has failed."""

    def __init__(self, model: Any, tokenizer: Any, hardening: Hardening | None) -> None:
        self.model = model
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.loss_scale = _FIRST_SCALE
        hardening = copies_of(hardening) or hardening
        self._hardening = hardening
        # This is a copy. A tokenizer saves its last call's settings, which would change the victim's fingerprint.
        tokenizer = batch_tokenizer(model, tokenizer)
        max_length = max_tokens(model, tokenizer)
        self._encode = partial(encode, tokenizer, max_length=max_length)
        self._copy_maker = None
        if isinstance(hardening, Sparring):
            self._copy_maker = CopyMaker(model, tokenizer, max_length=max_length, settings=hardening)

    def compute_gradients(self, rows: Sequence[Text], step: int, with_copies: bool) -> None:
        """In float16 the loss is scaled up, or small gradients would vanish.

        A batch that overflows is repeated at half the scale, so none is skipped, as it would be with GradScaler.
        Once no scale is left, training goes on in float32.
        """
        precision = hardware.precision()
        while precision == "float16" and self.loss_scale:
            self._accumulate(rows, with_copies=with_copies, precision=precision, scale=self.loss_scale)
            for weight in self.weights:
                if weight.grad is not None:
                    weight.grad /= self.loss_scale
            if torch.nn.utils.clip_grad_norm_(self.weights, _MAX_GRAD_NORM).isfinite():
                if (step + 1) % _STEPS_PER_DOUBLING == 0:
                    self.loss_scale *= 2
                return
            self.loss_scale //= 2
            if not self.loss_scale:
                print("float16 overflowed, so training goes on in float32.", file=sys.stderr)

        if precision == "float16":
            precision = "float32"
        self._accumulate(rows, with_copies=with_copies, precision=precision, scale=1)
        torch.nn.utils.clip_grad_norm_(self.weights, _MAX_GRAD_NORM)

    def _accumulate(self, rows: Sequence[Text], with_copies: bool, precision: str, scale: float) -> None:
        """Set the gradients to the batch's. When memory runs out, they are summed over ever smaller parts of it."""

        def attempt(size: int) -> None:
            self.model.zero_grad()
            for start in range(0, len(rows), size):
                part = rows[start : start + size]
                share = len(part) / len(rows)
                self.backward(part, with_copies=with_copies, precision=precision, scale=scale * share)

        hardware.fit_in_memory(attempt, len(rows))  # the next batch may be shorter, so it is tried whole

    def backward(self, rows: Sequence[Text], with_copies: bool, precision: str, scale: float) -> None:
        """Add the gradient of these rows' mean loss, times `scale`, to the weights' gradients."""
        if self._copy_maker and with_copies:
            self.backward_with_copies(rows, precision=precision, scale=scale)
            return
        batch = self._encode([row.text for row in rows]).to(self.model.device)
        loss_of = partial(self._loss, self._labels(rows), precision)
        settings = self._hardening
        if not isinstance(settings, Bottleneck | FreeLB):
            (scale * loss_of(**batch)[0]).backward()
            return
        embeddings, mask = self.model.get_input_embeddings(), batch["attention_mask"]

        def shifted_loss(shift: Tensor) -> Any:
            loss, _ = loss_of(inputs_embeds=embeddings(batch["input_ids"]) + shift, attention_mask=mask)
            if isinstance(settings, Bottleneck):
                loss = loss + settings.weight * self.model.classifier.divergence
            return scale * loss

        freelb(shifted_loss, mask, width=embeddings.embedding_dim, settings=settings)

    def backward_with_copies(self, rows: Sequence[Text], precision: str, scale: float) -> list[str]:
        """The same for the rows and for their adversarial copies, which it returns."""
        assert self._copy_maker and isinstance(self._hardening, Sparring)
        labels, weight = self._labels(rows), self._hardening.consistency
        consistency = None

        def backward_batch(batch: Any, alignment: Alignment) -> None:
            nonlocal consistency
            inputs = batch.to(self.model.device)
            loss, outputs = self._loss(labels, precision, **inputs, output_hidden_states=bool(weight))
            if consistency:
                loss = loss + weight * consistency.loss(outputs, alignment)
            elif weight:  # the first batch holds the original texts
                consistency = WordConsistency(outputs, alignment)
            (scale * loss).backward()

        # With one layer, the consistency loss reads every token of the last.
        is_deep = getattr(self.model.config, "num_hidden_layers", 1) > 1
        with finish_first_token_alone(self.model) if is_deep else nullcontext():
            return self._copy_maker.backward_with_copies([row.text for row in rows], backward_batch)

    def _labels(self, rows: Sequence[Text]) -> Tensor:
        return torch.tensor([row.label for row in rows], device=self.model.device)

    def _loss(self, labels: Tensor, precision: str, **inputs: Any) -> tuple[Any, Any]:
        """The cross-entropy, and the model's outputs."""
        with _autocast(self.model, precision):
            outputs = self.model(**inputs)
        return torch.nn.functional.cross_entropy(outputs.logits.float(), labels), outputs


def _autocast(model: Any, precision: str) -> AbstractContextManager[Any]:
    if precision == "float32" or model.config.model_type == "deberta":  # its mask overflows in autocast
        return nullcontext()
    return torch.autocast(model.device.type, hardware.PRECISIONS[precision])
