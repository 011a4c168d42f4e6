"""Audit folders that version 0.3.1 wrote."""

import json
import tarfile
from pathlib import Path

import pytest

from dynattn_lite.lab import audit, load_records


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "stored/release_0_3_1.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # early releases of Python 3.11 have none
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def keys(value, above=()):
    items = value.items() if isinstance(value, dict) and above != ("versions",) else ()
    return {above}.union(*(keys(each, (*above, key)) for key, each in items))


@pytest.mark.parametrize(("name", "n"), [("audit", 4), ("full_audit", 3)])
def test_it_resumes_as_its_own_kind_and_loses_nothing(name, n):
    out = Path(name)
    files = {file.relative_to(out): file.read_bytes() for file in out.rglob("*") if file.is_file()}
    then, opened = json.loads(files[Path("summary.json")]), len(load_records(out))
    with pytest.raises(ValueError, match="differs in its seed"):
        audit("model", "texts.jsonl", n=n, out=out, seed=1)

    now = audit("model", "texts.jsonl", n=n, out=out)
    assert keys(then) <= keys(now)
    assert (now["full"], now["report"]) == (then["full"], "report.html")
    for defence, figures in then["defences"].items():
        measured = [key for key, count in figures["texts"].items() if count and key.startswith("accuracy")]
        assert all(now["defences"][defence][key] is not None for key in measured)
    for path, content in files.items():
        kept = out / path if path.parts[0] == "records" else out / "format-1" / path
        assert kept.read_bytes().startswith(content)
    assert len(load_records(out)) > opened
    with pytest.raises(ValueError, match="differs in its attack"):
        audit("model", "texts.jsonl", n=n, out=out, attack="pwws")
