"""Gathers a site's sources in RUN/site: the book, with a run's chapters and claims in place of the committed ones.

Usage: python -m sitetools.assemble RUN, in the repository's root.
"""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from . import archive, claims

_SOURCES = ("_config.yml", "_toc.yml", "book", "notebooks", "data/results/benchmarks", claims.CLAIMS)


def assemble(root: Path, run: Path) -> None:
    rerun, site = claims.notebooks(run / "notebooks"), run / "site"
    if not rerun:
        raise ValueError(f"{run} holds no executed chapter: name the --out folder of a `dynattn run`")
    if others := [name for name, made in rerun.items() if "claims" not in made["metadata"].get("dynattn", ())]:
        raise ValueError(f"{others[0]} in {run} does not list its claims: execute it again with `dynattn run`")
    shutil.rmtree(site, ignore_errors=True)
    site.mkdir()
    for name in _SOURCES:
        (shutil.copytree if (root / name).is_dir() else shutil.copy)(root / name, site / name)
    archive.write(root, site / archive.PREPARED)
    for name, made in rerun.items():
        shutil.copy(run / "notebooks" / f"{name}.ipynb", site / "notebooks")
        (site / claims.CLAIMS / claims.file_of(name)).write_text(made["metadata"]["dynattn"]["claims"], "utf-8")


if __name__ == "__main__":
    try:
        assemble(Path.cwd(), Path(sys.argv[1]))
    except ValueError as error:
        sys.exit(str(error))
