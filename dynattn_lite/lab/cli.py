"""The ``dynattn`` command. Each subcommand imports what it needs, so that help and mistakes get an instant answer."""

import argparse
import ast
import json
import re
import sys
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PROFILES = ("smoke", "book", "paper")  # the profiles' own module takes seconds to import
_WIDTH = 100  # of a printed conclusion


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.perform(options)
    except ModuleNotFoundError as error:
        extra = "attack" if error.name in ("textattack", "nltk", "flair") else "lab"
        advice = f"{error.name} is missing: install this project with its [{extra}] extra"
        print(f"dynattn: {advice if error.name else error}", file=sys.stderr)
        return 1
    except (ValueError, OSError, RuntimeError, FloatingPointError) as error:
        print(f"dynattn: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("dynattn: stopped. The same command will resume.", file=sys.stderr)
        return 130
    return 0


def _run(options: argparse.Namespace) -> None:
    from .chain import execution as chain

    selected, out = chain.find(options.chapters), _chapters_folder(options)
    common = {"profile": options.profile, "out": str(out), "fresh": options.fresh}
    common |= {"jobs": options.jobs, "scheduler": options.scheduler}
    chain.run(selected, out, common, {name: _value(text) for name, text in options.parameters}, options.one_kernel)
    print(f"the executed chapters are in {out / 'notebooks'}")


def _publish(options: argparse.Namespace) -> None:
    from .chain import execution as chain
    from .chain.publish import publish

    selected = chain.find(options.chapters)
    publish(selected, _chapters_folder(options))
    print(f"published {len(selected)} chapters")


def _audit(options: argparse.Namespace) -> None:
    _quiet_peft()
    from .auditing.run import audit

    result = audit(**_settings(options))
    if options.dry_run:
        print(json.dumps(result, indent=2))
    else:
        _conclude(result, options.out)


def _harden(options: argparse.Namespace) -> None:
    _quiet_peft()
    from .auditing.hardening import harden_and_report

    _conclude(harden_and_report(**_settings(options)), options.out)


def _export(options: argparse.Namespace) -> None:
    _quiet_peft()
    from .. import export, load, stored_defences
    from .auditing.inputs import find_classifier
    from .auditing.terminal import tell
    from .serving import models

    name, _ = find_classifier(options.model)
    defences = stored_defences(name)
    if defences:
        model, _ = load(name)
        inside = f"The defence inside the graph is {' with '.join(map(repr, defences))}."
    else:
        model = models.load_with_trained_head(name)  # load_classifier would give a model with one logit two
        inside = "The graph holds no defence, because the model was saved without one."
    graph = export(model, models.load_tokenizer(name), options.out, int8=options.int8)
    tell(f"The graph is {graph}\n{inside}", sys.stdout)


def _quiet_peft() -> None:
    """It warns of transformers 4 on import, though TextAttack allows no other."""
    warnings.filterwarnings("ignore", "Support for Transformers <", FutureWarning)


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    settings = vars(options) | {"label_map": dict(options.label_map)}
    del settings["perform"]
    return settings


def _conclude(summary: dict[str, Any], out: Path) -> None:
    """Print how exposed the model is, and then the advice."""
    from .auditing.terminal import tell

    advice = summary["recommendation"]
    reason, *figures = advice["reasons"]
    lines = [summary["exposure"], summary["attacker"], "", f"{advice['text']}. {reason}"]
    lines += [f"- {figure}" for figure in figures]
    lines += [f"Warning: {warning}" for warning in summary["warnings"]]
    lines += ["", advice["next_step"]]
    for line in lines:
        indent = "  " if line.startswith("- ") else ""
        tell(
            textwrap.fill(line, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False),
            sys.stdout,
        )
    tell(f"The report is {out / summary['report']}", sys.stdout)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dynattn", description="Audit, harden or export a classifier, or run the book."
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    run = commands.add_parser("run", help="execute chapters into an output folder")
    run.set_defaults(perform=_run)
    publish = commands.add_parser("publish", help="replace the committed chapters and records with a run's")
    publish.set_defaults(perform=_publish, profile="book")
    for command in (run, publish):
        command.add_argument("chapters", nargs="*", metavar="CHAPTER", help="a number or a name (default: all)")
        command.add_argument("--out", type=Path, metavar="DIR", help="the output folder (default: runs/PROFILE)")
    run.add_argument("--profile", choices=PROFILES, default="book", help="the scale (default: book)")
    run.add_argument(
        "-p", dest="parameters", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter"
    )
    run.add_argument("--fresh", action="store_true", help="ignore the published records")
    run.add_argument("--one-kernel", action="store_true", help="import libraries once for all the chapters")
    workers = run.add_mutually_exclusive_group()
    _add_jobs(workers)
    workers.add_argument("--scheduler", default="", metavar="ADDRESS", help="a Dask scheduler to use instead")
    _add_audit(commands.add_parser("audit", help="measure how exposed a classifier is, and whether the defence helps"))
    _add_harden(commands.add_parser("harden", help="train a classifier on adversarial examples, and report the change"))
    _add_export(commands.add_parser("export", help="write a classifier as ONNX, with its saved defence in the graph"))
    return parser


def _add_audit(audit: argparse.ArgumentParser) -> None:
    audit.set_defaults(perform=_audit)
    add = audit.add_argument
    add("model", metavar="MODEL", help="a hub name, a folder or a peft adapter")
    add("data", metavar="DATA", nargs="?", help="a file of labelled texts or a hub data set (default: the sample)")
    add("--out", type=Path, default=Path("audit"), metavar="DIR", help="the output folder (default: audit)")
    add("--only-class", action="append", default=[], metavar="NAME", help="attack this class alone; may be repeated")
    add("--full", action="store_true", help="calibrate a setting and compare five defences, which takes hours")
    add("--attack", metavar="NAME", help="quick (the default), greedy (with --full), or a recipe such as pwws")
    add("--lexicon", metavar="NAME", help="the attack's word list; wordnet needs no download (default: its own)")
    add("--dry-run", action="store_true", help="print the reading, split and time as JSON; load no weights")
    _add_measuring(audit)
    _add_reading(audit)


def _add_harden(harden: argparse.ArgumentParser) -> None:
    harden.set_defaults(perform=_harden)
    add = harden.add_argument
    add("model", metavar="MODEL", help="a trained classifier: a hub name or a folder, which is left as it is")
    add("data", metavar="DATA", help="a file of labelled texts or a hub data set, to train on")
    add("--held-out", metavar="FILE", help="texts that MODEL has never seen, for the report (default: part of DATA)")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder for the model and report.html")
    add("--epochs", type=_count, metavar="N", help="passes over the texts (default: 8 for a narrow model, or 2)")
    add("--learning-rate", type=float, metavar="RATE", help="the peak rate (default: 1e-4 for a narrow model, or 5e-5)")
    _add_measuring(harden)
    _add_reading(harden)


def _add_export(export: argparse.ArgumentParser) -> None:
    export.set_defaults(perform=_export)
    add = export.add_argument
    add("model", metavar="MODEL", help="a hub name or a folder: plain, hardened, or saved with a defence")
    add("--out", type=Path, required=True, metavar="DIR", help="gets model.onnx, the tokenizer and the configuration")
    add("--int8", action="store_true", help="quantise the weights: smaller and faster, with slightly other answers")


def _add_measuring(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--n", type=_count, help="the most texts to attack (default: up to 200)")
    add("--max-drop", type=float, default=0.01, metavar="SHARE", help="accuracy you can spare (default: 0.01)")
    add("--seed", type=_seed, default=0, metavar="S", help="chooses the split and the draws (default: 0)")
    _add_jobs(command)


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading DATA, where the guess is wrong").add_argument
    add("--text-column", metavar="COLUMN", help="a name, or a number from 1; A,B joins a title and a body")
    add("--pair-columns", metavar="A,B", help="two texts that the model reads as a pair; the second is attacked")
    add("--label-column", metavar="COLUMN", help="a name or a number; for a multi-label model, one output's name")
    add(
        "--label-map",
        type=label_pairs,
        action="extend",
        default=[],
        metavar="VALUE=CLASS,...",
        help="as in spam=1,ham=0",
    )
    add("--header", action=argparse.BooleanOptionalAction, help="whether the file has a row of column names")
    add("--part", metavar="NAME", help="a workbook's sheet, or a hub data set's split")
    add("--encoding", metavar="NAME", help="such as cp1251")
    add("--delimiter", metavar="CHAR", help="the character between columns, tab, or first-space")
    add("--quote", choices=("double", "single", "none"), help="the marks around a cell that holds the delimiter")


def _add_jobs(command: Any) -> None:
    about = "local processes (default: as many as the cores and the memory allow)"
    command.add_argument("--jobs", type=_count, default=0, metavar="N", help=about)


def _chapters_folder(options: argparse.Namespace) -> Path:
    return Path(options.out or Path("runs", options.profile)).expanduser().resolve()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number of 0 or more, not {text!r}")
    return int(text)


def label_pairs(text: str) -> list[tuple[str, str]]:
    """A value may hold commas, because only the first comma after a class ends a pair."""
    pairs = re.findall(r"([^=]+)=([^,=]+)(?:,|$)", text)
    if ",".join(map("=".join, pairs)) != text.removesuffix(",") or not pairs:
        raise argparse.ArgumentTypeError(f"must be VALUE=CLASS, with commas between pairs, not {text!r}")
    return [(value.strip(), name.strip()) for value, name in pairs]


def _value(text: str) -> Any:
    """A number, a truth value or a list if the text reads as one; otherwise the text."""
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text
    return list(value) if isinstance(value, tuple) else value


if __name__ == "__main__":
    sys.exit(main())
