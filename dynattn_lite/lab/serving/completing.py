"""A language model as an attacker meets it: a prompt goes in, and its continuation comes out."""

from collections.abc import Sequence

from torch import Tensor

from ...defences import Defence
from .generating import Generating
from .service import Answer, Service

NEW_TOKENS = 24


class Completing(Generating):
    """A chat model reads the task and the text as one turn of its user's."""

    def encode(self, texts: Sequence[str | tuple[str, str]]) -> list[list[int]]:
        prompts = [f"{self.task or ''}{text}" for text in texts]
        if self.tokenizer.chat_template:
            turns = [[{"role": "user", "content": each}] for each in prompts]
            prompts = self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        rows = self.tokenizer(prompts, add_special_tokens=not self.tokenizer.chat_template)["input_ids"]
        if max(map(len, rows)) + NEW_TOKENS > self.max_tokens:
            raise ValueError(f"a prompt leaves no room for an answer within {self.max_tokens} tokens: set max_words")
        return [row or [self.tokenizer.pad_token_id] for row in rows]

    def pad(self, rows: Sequence[list[int]]) -> dict[str, Tensor]:
        """On the left, so that every answer starts in the same place."""
        return {name: each.flip(1) for name, each in super().pad([row[::-1] for row in rows]).items()}

    def ask_under_each(self, defences: Sequence[tuple[Defence, ...]], text: str, seed: int) -> list[Answer]:
        return Service.ask_under_each(self, defences, text, seed)

    def _run(self, rows: list[list[int]], **_: object) -> list[Answer]:
        batch, greedy = self.pad(rows), {"num_beams": 1, "do_sample": False, "use_cache": True}
        outputs = self.model.generate(
            **batch, max_new_tokens=NEW_TOKENS, pad_token_id=self.tokenizer.pad_token_id, **greedy
        )
        return list(self.tokenizer.batch_decode(outputs[:, batch["input_ids"].shape[1] :], skip_special_tokens=True))
