"""Everything that touches TextAttack. Importing this package imports TextAttack, without its downloads."""

import importlib.util
import logging
import os
import warnings
from contextlib import AbstractContextManager
from types import SimpleNamespace
from unittest import mock

from ...data import lexicons
from ..stock import textattack_cache


def embedded_stopwords() -> AbstractContextManager[object]:
    """TextAttack reads NLTK's stop words, which would need a download."""
    import nltk.corpus

    lists = {"english": sorted(lexicons.stopwords())}
    return mock.patch.dict(vars(nltk.corpus), stopwords=SimpleNamespace(words=lists.__getitem__))


def _import_quietly() -> None:
    if importlib.util.find_spec("textattack") is None:
        raise ModuleNotFoundError("attacks need TextAttack: install this project with its [attack] extra")
    # Without this marker TextAttack downloads NLTK and stanza data. It is left only during the import,
    # so that a user's own TextAttack still sets itself up.
    marker, exists = str(textattack_cache() / "post_install_check_3"), os.path.exists
    with (
        mock.patch("os.path.exists", lambda path: path == marker or exists(path)),
        embedded_stopwords(),
        mock.patch.dict(os.environ),  # it also redirects the Hugging Face cache and threads the tokenizers
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        import textattack  # noqa: F401
    logging.getLogger("textattack.shared.utils.install").setLevel(logging.ERROR)


_import_quietly()
