"""Running a chapter's experiment cells ahead of it, unseen, on a lab that measures nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from IPython.utils.capture import capture_output

from ..profiles import Profile
from ..runner.one_origin import MixedOriginsError, Origin
from ..runner.understudy import Understudy

cast: ContextVar[tuple[Understudy, Profile] | None] = ContextVar("cast", default=None)


def rehearse(
    cells: Sequence[str], parameters: Mapping[str, Any], profile: Profile, new_lab: Callable[[], Understudy]
) -> Understudy:
    """The lab after the last cell. Stored records that would leave a later step stranded are passed over."""
    stale: set[Origin] = set()
    while True:
        lab, variables = new_lab(), dict(parameters)
        lab.passed_over |= stale
        token = cast.set((lab, profile))
        try:
            with capture_output():
                for source in cells:
                    exec(source, variables)
        except MixedOriginsError as error:
            stale |= error.stale
        else:
            return lab
        finally:
            cast.reset(token)
