"""What an attack with TextAttack's own resources needs, checked without loading any of it."""

import os
from importlib.util import find_spec
from pathlib import Path

from ..data import DataError
from .recipe import Recipe


def textattack_cache() -> Path:
    return Path(os.environ.get("TA_CACHE_DIR") or Path.home() / ".cache" / "textattack")


def check_stock(recipe: Recipe) -> None:
    """Raise if a recipe with ``lexicon="stock"`` lacks a package, or if TextAttack's cached vectors are broken."""
    if recipe.lexicon != "stock":
        return
    needed = ["textattack"]
    if recipe.name == "a2t":
        needed.append("sentence_transformers")
    if recipe.strict or recipe.name not in ("a2t", "deepwordbug"):  # the Universal Sentence Encoder
        needed += ["tensorflow", "tensorflow_hub", "pkg_resources"]
    missing = [module for module in needed if not find_spec(module)]
    if missing:
        raise ModuleNotFoundError(
            f"stock {recipe.name} needs {', '.join(missing)}: install this project with its [stock] extra"
        )
    # TextAttack takes anything at this path for its vectors, be it an error page or half an archive.
    vectors = textattack_cache() / "word_embeddings" / "paragramcf"
    files = ("paragram.npy", "wordlist.pickle", "nn.npy", "mse_dist.p", "cos_sim.p")
    if vectors.exists() and not all((vectors / file).is_file() for file in files):
        raise DataError(f"a failed download left TextAttack's vectors broken: delete {vectors}, and try again")
