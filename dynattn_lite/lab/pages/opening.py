"""The top of a chapter's page, which later cells fill in."""

import warnings

import transformers
from matplotlib.figure import Figure

from . import display
from .plots import use_style


class Opening:
    """Sets the book's style, and keeps places at the top of the page for a re-run's notice and for the main figure."""

    def __init__(self) -> None:
        use_style()
        transformers.logging.disable_progress_bar()
        warnings.filterwarnings("ignore", "Support for Transformers <", FutureWarning)  # peft; TextAttack needs 4
        self._notice = display.Place()
        self._sentence = display.Place()
        self._figure = display.Place()

    def notify(self, notice: str) -> None:
        """Show a notice, in Markdown, above everything else. An empty one clears the place."""
        self._notice.fill(display.Markdown(notice) if notice else display.Html(""))

    def answer(self, in_short: str, figure: Figure | None, caption: str, ref: str) -> None:
        if in_short:
            self._sentence.fill(display.Markdown(f"**In short.** {in_short}"))
        if figure:
            picture = display.figure_html(figure, caption, ref)
            self._figure.fill(display.Html(f'<div id="answer">{picture}</div>'))
