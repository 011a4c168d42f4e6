"""An installed copy, away from the checkout, can defend a model and find its data."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
CHECK = """
import pathlib, torch, transformers, dynattn_lite
from dynattn_lite.lab import Data
from dynattn_lite.lab.data import lexicons, origins
from dynattn_lite.lab.runner import packs
from dynattn_lite.lab.studies import paper_table
from dynattn_lite.lab.support import notebook, paths

here = pathlib.Path.cwd()
assert pathlib.Path(dynattn_lite.__file__).is_relative_to(here) and paths.bundled().is_relative_to(here)
assert len(Data("sample").texts()) == 500 and "movie" in lexicons.wordnet_synonyms("films")
assert "the" in lexicons.stopwords() and lexicons.read(paths.bundled("data", "lexicons", "tagger.json.gz"))
assert paths.bundled("data", "lexicons", "LICENSE-WordNet").exists()
assert all(origins.listing(name)["downloads"] for name in origins.ORIGINS)
assert len(paper_table("table_iv")) and notebook.chapters() and packs.read(paths.bundled("data", "results"), "t5-small")
assert pathlib.Path(paths.__file__).parents[1].joinpath("auditing", "report.jinja").exists()

pathlib.Path("vocab.txt").write_text("[PAD]\\n[UNK]\\n[CLS]\\n[SEP]\\n[MASK]\\na")
tokenizer = transformers.BertTokenizerFast("vocab.txt")
model = transformers.BertModel(transformers.BertConfig(6, 12, 1, intermediate_size=8)).eval()
batch = tokenizer("a " * 20, return_tensors="pt")
with dynattn_lite.defend(model, dynattn_lite.DynamicAttention(), tokenizer=tokenizer):
    defended = model(**batch).pooler_output
assert not torch.equal(defended, model(**batch).pooler_output)
"""


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments), "--no-deps"], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy(source, tmp_path):
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
        requirement = next(tmp_path.glob("*.whl"))
        adapters = sum(file.stat().st_size for file in ROOT.glob("data/weights/*"))  # they have a limit of their own
        assert requirement.stat().st_size - adapters <= 12e6
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    pip("install", requirement, "--target", tmp_path / "site")
    assert (tmp_path / "site" / "bin" / "dynattn").exists()
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", CHECK], cwd=tmp_path, env=environment, check=True)
