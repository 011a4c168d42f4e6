"""Typos, for attackers and for training."""

from .keys import seed_from


def slips(word: str) -> list[str]:
    """A letter after the first is dropped, doubled, cut off by a space, or changes places with the next."""
    typos = set()
    for place in range(1, len(word)):
        head, letter, tail = word[:place], word[place], word[place + 1 :]
        if head[-1].isalpha() and letter.isalpha():
            typos |= {head + tail, head + 2 * letter + tail, f"{head} {letter}{tail}"}
            if tail[:1].isalpha():
                typos.add(head + tail[0] + letter + tail[1:])
    return sorted(typos - {word}, key=seed_from)
