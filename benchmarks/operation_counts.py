"""Operations and bytes of a forward pass on a GPU's portable path: BERT-base in float16, with padded batches.

They are counted on tensors without values, so no GPU is needed and nothing is computed. An operation is a call of
torch that is neither a view nor a bare allocation, and torch's own attention is one. Bytes are those that each
reads and writes. Caches and any copies inside a kernel are left out, so bytes are not times.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import torch
from passes import GPU_BATCHES, bare_tokenizer
from report import options, show
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModel, BertConfig

from dynattn_lite import Defence, DefensiveDropout, DynamicAttention, defend
from dynattn_lite.engine import refusals

LAYERS = 12
DEFENCES = {"stock": (), "dynamic attention": (DynamicAttention(),), "fusion": (DynamicAttention(), DefensiveDropout())}


class Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations = self.bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name == "_local_scalar_dense":  # transformers asks whether the batch is free of padding
            return False
        if name == "dropout":  # switched off, it returns its input
            return args[0]
        if name == "scaled_dot_product_attention":
            result = torch.empty_like(args[0])
        else:
            with self:  # a product, for one, may copy its inputs first
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
            result = func(*args, **kwargs)
        written = _tensors(result)
        if func.is_view or name == "_unsafe_view" or "empty" in name or not any(each.is_meta for each in written):
            return result
        read = _tensors(args)
        if name in ("embedding", "index_select"):  # a look-up reads only the rows that it returns
            read = _tensors((result, args[1:]))
        self.operations += 1
        for tensor in read + written:
            self.bytes += min(tensor.nbytes, tensor.untyped_storage().nbytes())  # an expanded tensor is read once
        return result


def _tensors(tree: Any) -> list[Tensor]:
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor)]


def count(defences: Sequence[Defence], *, texts: int, tokens: int, layers: int) -> Tally:
    with torch.device("meta"):
        model = AutoModel.from_config(BertConfig(num_hidden_layers=layers), attn_implementation="sdpa").half().eval()
        ids = torch.empty(texts, tokens, dtype=torch.long)
    with (
        patch.object(refusals, "_has_no_values", return_value=False),
        defend(model, *defences, tokenizer=bare_tokenizer()) if defences else nullcontext(),
        torch.inference_mode(),
        Tally() as tally,
    ):
        model(ids, ids if texts > 1 else None)
    return tally


def main() -> None:
    settings = options(__doc__)
    rows: list[Mapping[str, object]] = []
    for texts, tokens in GPU_BATCHES:
        stock = count((), texts=texts, tokens=tokens, layers=LAYERS)
        for name, defences in DEFENCES.items():
            whole = count(defences, texts=texts, tokens=tokens, layers=LAYERS)
            fewer = count(defences, texts=texts, tokens=tokens, layers=LAYERS - 1)
            rows.append(
                {
                    "batch": f"{texts} × {tokens} tokens",
                    "defence": name,
                    "operations a layer": whole.operations - fewer.operations,
                    "operations a pass": whole.operations,
                    "bytes a pass": f"{whole.bytes / 1e9:.2f} GB",
                    "bytes / stock": f"{whole.bytes / stock.bytes:.2f}×",
                }
            )
    show("operation_counts", rows, settings.save)


if __name__ == "__main__":
    main()
