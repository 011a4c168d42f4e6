"""A Sphinx extension that puts the project's sources in the site, as one archive.

The site is public, and the folder that it is built in may hold runs and private texts. So a file goes
in only if it is a page of the book, or is of a kind that the project has and known to be its own.
"""

from __future__ import annotations

import io
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

from sphinx.application import Sphinx
from sphinx_external_toc.parsing import parse_toc_yaml

FOLDER = "dynattn-lite"
FILE = f"{FOLDER}.tar.gz"
PREPARED = Path("_archive", FILE)  # in an assembled copy, which lacks most of the sources
_MANIFEST = ".manifest"  # an archive's list of its own files, which stands in for git once it is unpacked
_KINDS = {
    ".": "README.md CHANGELOG.md CITATION.cff CONTRIBUTING.md LICENSE Makefile pyproject.toml requirements.txt "
    "_config.yml _toc.yml .gitignore .ci/run .github/workflows/book.yml notebooks/.ruff.toml",
    "benchmarks": "*.py",
    "book": "*.html *.yml *.bib sitetools/**/*.py static/**/*.css static/**/*.js static/*.svg "
    "static/playground/examples.json",
    "data": "README.md *.py lexicons/* origins/*.json.gz paper/*.csv sample/*.jsonl.gz weights/*.safetensors",
    "data/results": "*.tar.xz scorecard.csv benchmarks/*.csv benchmarks/*.tar.xz claims/*.csv",
    "dynattn_lite": "**/*.py **/*.html **/*.jinja **/*.txt py.typed",
    "tests": "**/*.py lab/stored/*",
}


def own_files(root: Path) -> list[str]:
    def found(folder: str, patterns: str) -> set[str]:
        paths = (path for pattern in patterns.split() for path in (root / folder).glob(pattern))
        return {path.relative_to(root).as_posix() for path in paths if path.is_file() and not path.is_symlink()}

    files = {name for kind in _KINDS.items() for name in found(*kind)}
    pages = {name for page in parse_toc_yaml(root / "_toc.yml") for name in found(".", f"{page}.md {page}.ipynb")}
    return sorted(files.intersection(_listed(root) or files) | pages)


def _listed(root: Path) -> list[str]:
    """The files that git tracks, or that came in the archive. A copy made any other way has no list."""
    if (root / ".git").exists() and shutil.which("git"):
        tracked = subprocess.run(["git", "ls-files", "-z"], cwd=root, stdout=subprocess.PIPE, text=True, check=True)
        if tracked.stdout:
            return tracked.stdout.split("\0")
    return (root / _MANIFEST).read_text("utf-8").splitlines() if (root / _MANIFEST).exists() else []


def write(root: Path, target: Path) -> None:
    names = own_files(root)
    target.parent.mkdir(exist_ok=True)
    with tarfile.open(target, "w:gz", compresslevel=6) as archive:

        def add(name: str, content: bytes, runs: bool = False) -> None:
            entry = tarfile.TarInfo(f"{FOLDER}/{name}")  # a new one names no owner
            entry.size, entry.mtime, entry.mode = len(content), int(time.time()), 0o755 if runs else 0o644
            archive.addfile(entry, io.BytesIO(content))

        for name in names:
            add(name, (root / name).read_bytes(), runs=bool((root / name).stat().st_mode & 0o100))
        add(_MANIFEST, "\n".join(names).encode())


def _add_to_site(app: Sphinx, error: Exception | None) -> None:
    if error:
        return
    root, target = Path(app.srcdir), Path(app.outdir, FILE)
    if (root / PREPARED).exists():
        shutil.copy(root / PREPARED, target)
    else:
        write(root, target)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("build-finished", _add_to_site)
    return {"parallel_read_safe": True}
