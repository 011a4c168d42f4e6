"""Running a chapter's experiment cells ahead of it, unseen, on a lab that measures nothing."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from IPython.utils.capture import capture_output

from ..runner import Lab
from ..runner.ledger import MixedOriginsError, Origin
from ..runner.understudy import Understudy
from ..studies.profiles import Profile

cast: ContextVar[tuple[Lab, Profile] | None] = ContextVar("cast", default=None)


def rehearse(
    cells: Sequence[str], parameters: Mapping[str, Any], profile: Profile, new_understudy: Callable[[], Understudy]
) -> Understudy:
    """The understudy after the last cell. Stored records that would leave a later step stranded are passed over."""
    run = partial(_until_consistent, cells, parameters, profile, new_understudy)
    if not (first := run(set())).begun:
        return first
    # What a trial left behind on this machine's weights must not hide a whole published run.
    return min(first, run(first.begun), key=lambda each: len(each.missing))


def _until_consistent(
    cells: Sequence[str],
    parameters: Mapping[str, Any],
    profile: Profile,
    new_understudy: Callable[[], Understudy],
    stale: set[Origin],
) -> Understudy:
    while True:
        understudy, variables = new_understudy(), dict(parameters)
        understudy.ledger.passed_over |= stale
        token = cast.set((understudy.lab, profile))
        try:
            with capture_output():
                for source in cells:
                    exec(source, variables)
        except MixedOriginsError as error:
            stale = stale | error.stale
        else:
            return understudy
        finally:
            cast.reset(token)
