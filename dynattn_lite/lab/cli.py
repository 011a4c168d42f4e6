"""The ``dynattn`` command."""

import argparse
import ast
import json
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PROFILES = ("smoke", "book", "paper")  # the profiles' own module takes seconds to import


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.perform(options)
    except ModuleNotFoundError as error:
        advice = f"{error.name} is missing: install this project with its [attack] extra"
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
    warnings.filterwarnings("ignore", "Support for Transformers <", FutureWarning)  # peft; TextAttack needs 4
    from .auditing.run import audit
    from .auditing.study import tell

    settings = {name: value for name, value in vars(options).items() if name != "perform"}
    settings["label_map"] = dict(options.label_map) or None
    result = audit(**settings)
    if options.dry_run:
        print(json.dumps(result, indent=2))
        return
    advice, cautions = result["recommendation"], [f"Warning: {each}" for each in result["warnings"]]
    place = f"The report is {options.out / result['report']}"
    tell("\n".join([f"{advice['text']}.", *advice["reasons"], *cautions, advice["next_step"], place]), sys.stdout)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dynattn", description="Run the book on dynamic attention, or audit a model.")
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
    _add_audit(commands.add_parser("audit", help="find out whether your classifier should use the defence"))
    return parser


def _add_audit(audit: argparse.ArgumentParser) -> None:
    audit.set_defaults(perform=_audit)
    add = audit.add_argument
    add("model", metavar="MODEL", help="a hub name, a folder or a peft adapter")
    add("data", metavar="DATA", nargs="?", help="a file of labelled texts or a hub data set (default: the sample)")
    add("--full", action="store_true", help="calibrate a setting and compare five defences, which takes hours")
    add("--attack", metavar="NAME", help="quick (the default), pwws (with --full), textfooler, textbugger or a2t")
    add("--lexicon", metavar="NAME", help="the attack's word list; wordnet needs no download (default: its own)")
    add("--n", type=_count, help="the most texts to attack (default: 200, fewer if they are long, or 100 with --full)")
    add("--max-drop", type=float, default=0.01, metavar="SHARE", help="accuracy you can spare (default: 0.01)")
    add("--seed", type=int, default=0, metavar="S", help="chooses the split and the draws (default: 0)")
    add("--out", type=Path, default=Path("audit"), metavar="DIR", help="the output folder (default: audit)")
    _add_jobs(audit)
    add("--dry-run", action="store_true", help="print the reading, split and time as JSON; load no weights")
    add = audit.add_argument_group("reading DATA, where the guess is wrong").add_argument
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


def _add_jobs(command: Any) -> None:
    about = "local processes (default: one per core; up to 4 on a CPU)"
    command.add_argument("--jobs", type=_count, default=0, metavar="N", help=about)


def _chapters_folder(options: argparse.Namespace) -> Path:
    return Path(options.out or Path("runs", options.profile)).expanduser().resolve()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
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
