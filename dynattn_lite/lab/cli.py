"""The ``dynattn`` command."""

from __future__ import annotations

import argparse
import ast
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PROFILES = ("smoke", "book", "paper")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        from . import chain
    except ModuleNotFoundError as error:
        print(f"dynattn: {error.name} is missing: install this project with its [attack] extra", file=sys.stderr)
        return 1
    try:
        selected = chain.find(options.chapters)
        out = (options.out or Path("runs", options.profile)).expanduser().resolve()
        if options.command == "publish":
            from .publish import publish

            publish(selected, out)
            print(f"published {len(selected)} chapters")
        else:
            common = {"profile": options.profile, "out": str(out), "fresh": options.fresh}
            common |= {"jobs": options.jobs, "scheduler": options.scheduler}
            chain.run(selected, out, common, {name: _value(text) for name, text in options.parameters})
            print(f"the executed chapters are in {out / 'notebooks'}")
    except (ValueError, OSError, chain.ChapterError) as error:
        print(f"dynattn: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("dynattn: stopped. The same command will resume.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dynattn", description="Run the book on dynamic attention.")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="execute chapters into an output folder")
    publish = commands.add_parser("publish", help="replace the committed chapters and records with a run's")
    publish.set_defaults(profile="book")
    for command in (run, publish):
        command.add_argument("chapters", nargs="*", metavar="CHAPTER", help="a number or a name (default: all)")
        command.add_argument("--out", type=Path, metavar="DIR", help="the output folder (default: runs/PROFILE)")
    run.add_argument("--profile", choices=PROFILES, default="book", help="the scale (default: book)")
    run.add_argument(
        "-p", dest="parameters", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter"
    )
    run.add_argument("--fresh", action="store_true", help="ignore the published records")
    workers = run.add_mutually_exclusive_group()
    workers.add_argument(
        "--jobs", type=_count, default=0, metavar="N", help="local processes (default: one per core, up to 4)"
    )
    workers.add_argument("--scheduler", default="", metavar="ADDRESS", help="a Dask scheduler to use instead")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)


def _value(text: str) -> Any:
    """A number, a truth value or a list if the text reads as one; otherwise the text."""
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text
    return list(value) if isinstance(value, tuple) else value


if __name__ == "__main__":
    sys.exit(main())
