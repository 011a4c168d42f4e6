"""Both commands, end to end, where TextAttack cannot be imported. CI also runs this under the newest transformers."""

import json
import subprocess
import sys

import toy_filter
import transformers

PROGRAM = """
import sys
sys.modules.update(textattack=None, nltk=None, flair=None)
import transformers
from dynattn_lite.lab.cli import main

assert transformers.__version__ == sys.argv[1]
assert main(["audit", "filter", "mail.csv", "--n", "4", "--jobs", "1"]) == 0
assert main(["audit", "filter", "mail.csv", "--attack", "pwws", "--out", "other"]) == 1
assert main("harden filter mail.csv --out hardened --epochs 1 --n 4 --jobs 1".split()) == 0
"""


def test_audit_and_harden_need_no_textattack(tmp_path):
    toy_filter.save(tmp_path / "filter")
    toy_filter.write(tmp_path / "mail.csv", toy_filter.messages(100))
    command = [sys.executable, "-c", PROGRAM, transformers.__version__]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "pwws needs TextAttack" in ran.stderr
    for file, model in (("audit/summary.json", "none"), ("hardened/audit/summary.json", "hardened")):
        figures = json.loads((tmp_path / file).read_text())["defences"][model]
        assert figures["accuracy"] > 0.9
        assert figures["queries"] > 1
    assert toy_filter.answers(tmp_path / "hardened", ["your lottery prize here", "our meeting agenda"]) == [1, 0]


def test_help_and_a_wrong_argument_import_no_library():
    program = """
import contextlib, sys
from dynattn_lite.lab.cli import main
for arguments in (["--help"], ["audit", "--help"], ["harden", "model", "data"], ["audit", "model", "--n", "0"]):
    with contextlib.suppress(SystemExit):
        main(arguments)
assert not {"torch", "transformers", "pandas", "numpy"} & set(sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "required: --out" in ran.stderr
