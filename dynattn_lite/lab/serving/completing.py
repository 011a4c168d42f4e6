"""A language model as an attacker meets it: a prompt goes in, and its continuation comes out."""

from collections.abc import Sequence

from ...defences import Defence
from .encoding import TextOrPair
from .generating import Generating
from .service import Answer, Service

NEW_TOKENS = 24


class Completing(Generating):
    """A chat model reads the task and the text as one turn of its user's."""

    def encode(self, texts: Sequence[TextOrPair]) -> list[list[int]]:
        prompts = [f"{self.task or ''}{text}" for text in texts]
        is_chat = bool(self.tokenizer.chat_template)
        if is_chat:
            chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
            prompts = self.tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        rows = self.tokenizer(prompts, add_special_tokens=not is_chat)["input_ids"]
        if max(map(len, rows)) + NEW_TOKENS > self.max_tokens:
            raise ValueError(f"a prompt leaves no room for an answer within {self.max_tokens} tokens: set max_words")
        return [row or [self._pad_id] for row in rows]

    def ask_under_each(self, defences: Sequence[tuple[Defence, ...]], text: str, seed: int) -> list[Answer]:
        return Service.ask_under_each(self, defences, text, seed)

    @property
    def _padding_side(self) -> str:
        return "left"  # so that every answer starts in the same place

    def _run(self, rows: list[list[int]], **_: object) -> list[Answer]:
        batch = self.pad(rows)
        filler = self.tokenizer.pad_token_id  # it follows a finished answer, and decoding skips it
        outputs = self._generate(**batch, max_new_tokens=NEW_TOKENS, pad_token_id=filler, use_cache=True)
        continuations = outputs[:, batch["input_ids"].shape[1] :]
        return list(self.tokenizer.batch_decode(continuations, skip_special_tokens=True))
