"""The time of a defended ``generate()`` over a stock one: SmolLM2-135M-Instruct, greedy, with its cache, in float32.

The defence is the default for generators. Every call writes the same number of tokens, whatever they are.
"""

from collections.abc import Mapping
from functools import partial

import torch
from passes import in_turns
from report import device_label, options, ratio, show
from transformers import AutoModelForCausalLM, AutoTokenizer

from dynattn_lite import defend

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = (32, 256)


def main() -> None:
    settings = options(__doc__, pairs=8, tokens=32)
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL).float()
    greedy = {"max_new_tokens": settings.tokens, "min_new_tokens": settings.tokens, "do_sample": False}
    rows: list[Mapping[str, object]] = []
    for device in settings.devices:
        for length in PROMPTS:
            ids = torch.randint(1000, 20000, (1, length), device=device)
            write = partial(model.to(device).generate, ids, attention_mask=torch.ones_like(ids), **greedy)
            times = in_turns(write, partial(defend, model, tokenizer=tokenizer), settings.pairs)
            work = f"{length} tokens read, {settings.tokens} written"
            row = {"device": device_label(device), "threads": torch.get_num_threads(), "call": work}
            rows.append(row | {"defended / stock": ratio(*times)})
    show("generation_time", rows, settings.save)


if __name__ == "__main__":
    main()
