"""The command line. A command parses its arguments, calls one function and renders the result.

This file lists the commands, and turns errors into messages and exit statuses. `options` has shared arguments,
`output` and `progress` print, and `examples` has the examples of `--help`. A command imports what it needs inside
its function, so that the others start fast.
"""

import errno
import gc
import os
import sys
import traceback
from collections.abc import Sequence
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from pipeline.cli import (
    clean,
    compare,
    diff,
    export,
    find,
    init,
    mix,
    plan,
    prepare,
    removed,
    report,
    sample,
    scorer,
    show,
    status,
    tokenizer,
    train,
    transfer,
    verify,
    view,
)
from pipeline.cli.examples import epilog
from pipeline.cli.options import Root, global_root
from pipeline.cli.output import Guarded, StreamError, print_error, print_json
from pipeline.cli.progress import explain_compiling
from stages.errors import MissingExtraError, PipelineError

INTERRUPTED, READER_GONE = 130, 141  # as a shell gives for SIGINT and SIGPIPE
_NO_MEMORY = (
    "The memory ran out.\nRun the command again with more memory, or with fewer `--workers`. Finished work is kept."
)
# Under `ulimit -v`, threads, shared libraries and C++ fail with errors of other types.
_SIGNS_OF_NO_MEMORY = ("can't start new thread", "failed to map segment", "Cannot allocate memory", "bad_alloc")
_LIBRARY_SETTINGS = {
    "OPENBLAS_THREAD_TIMEOUT": "4",  # or the threads that NumPy starts spin for 0.1 s on every core
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # Arrow's own pool claims and clears some 25 MiB for each thread
}

# Every command, under its heading in `--help`.
COMMANDS: dict[str, list[Any]] = {
    "Start a project": [init.init, tokenizer.app, scorer.app, init.schema],
    "Build and prove": [prepare.prepare, verify.verify, status.status, clean.clean],
    "Look at the data": [plan.plan, view.view, sample.sample, show.show, find.find, removed.removed, diff.diff],
    "Train and compare": [train.train, compare.compare, mix.app],
    "Share": [report.report, export.export, transfer.push, transfer.pull],
}


def _name_of(command: Any) -> str:
    return str(command.info.name if isinstance(command, typer.Typer) else command.__name__)


class _WithHeadings(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, commands in COMMANDS.items():
            with formatter.section(heading):
                names = map(_name_of, commands)
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


app = typer.Typer(
    name="pipeline", cls=_WithHeadings, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in chain.from_iterable(COMMANDS.values()):
    if isinstance(command, typer.Typer):
        app.add_typer(command)
    else:
        app.command(short_help=command.__doc__, epilog=epilog(command.__name__))(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"pipeline {version('epochmap')}")
        raise typer.Exit


@app.callback()
def _start(
    root: Root = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Turn text into the exact rows that a model trains on, and prove it.

    Exit status: 0 for success, 1 for a mismatch with a lock or between things compared, 2 for bad input or usage.
    """
    global_root.set(root)


def _is_lack_of_memory(error: BaseException | None) -> bool:
    """Tell whether the memory ran out, also where a library has wrapped the error in one of its own."""
    if error is None:
        return False
    signs = (sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)
    return isinstance(error, MemoryError) or any(signs) or _is_lack_of_memory(error.__context__)


def _explain(error: OSError) -> str:
    make_room = "Make room, for example with `pipeline clean`, then run the command again. Finished work is kept."
    advice = {
        errno.ENOSPC: make_room,
        errno.EDQUOT: make_room,
        errno.EFBIG: "Raise `ulimit -f`, or use a file system that allows larger files. Finished work is kept.",
        errno.EROFS: "Run the command on a copy that you can write to.",
        errno.EACCES: "Check the permissions, or run the command on a copy that you can write to.",
    }.get(error.errno or 0, "Mend that, then run the command again.")
    place = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | bytes | os.PathLike) else ""
    return f"{error.strerror or error}{place}.\n{advice}"


def _explain_early_end(error: EOFError) -> str:
    return (
        f"A file or a connection ended too early: {str(error) or 'EOFError'}.\n"
        "Check that the inputs are whole and that no worker was killed, then run the command again. "
        "Finished work is kept."
    )


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    details: dict[str, Any] = {}
    try:
        return app(list(arguments), prog_name="pipeline", standalone_mode=False) or 0
    except typer.Abort as abort:
        if not isinstance(abort.__cause__, EOFError):  # typer takes every EOFError for Ctrl-D at a prompt
            return INTERRUPTED
        message, code = _explain_early_end(abort.__cause__), 2
    except PipelineError as error:
        if isinstance(error, MissingExtraError) and (installer := os.environ.get("PIPELINE_INSTALLER")):
            os.execv(installer, [installer, "--with", error.extra, *arguments])  # `run` installs it and starts again
        message, code = str(error), error.exit_code
        if findings := getattr(error, "findings", None):
            details["findings"] = findings
    except OSError as error:
        message, code = _NO_MEMORY if _is_lack_of_memory(error) else _explain(error), 2
    except MemoryError:
        message, code = _NO_MEMORY, 2
    except Exception as error:
        if not hasattr(error, "format_message"):  # the class of usage errors is not public in every typer release
            raise
        message, code = error.format_message(), 2
        if message.startswith("Usage:"):
            print(message, file=sys.stderr)
            return code
        if context := getattr(error, "ctx", None):
            message += f"\nSee `{context.command_path} --help`."
    print_error(message)
    if "--json" in arguments:
        print_json({"error": message, **details})
    return code


def _run_to_the_end(arguments: Sequence[str]) -> int:
    """Run a command and flush its output. Whatever goes wrong, the status is 1 only for a mismatch."""
    try:
        code = run(arguments)
        sys.stdout.flush()
        return code
    except StreamError as error:
        if error.cause.errno == errno.EPIPE:
            return READER_GONE
        print_error(f"The output cannot be written: {error.cause.strerror}.\nSend it elsewhere. Finished work is kept.")
    except Exception as error:
        if _is_lack_of_memory(error):
            print_error(_NO_MEMORY)
        else:
            traceback.print_exc()
    return 2


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for name, value in _LIBRARY_SETTINGS.items():
        os.environ.setdefault(name, value)
    gc.set_threshold(100_000)  # importing numba makes many objects and next to no garbage
    sys.stdout, sys.stderr = Guarded(sys.stdout, fatal=True), Guarded(sys.stderr, fatal=False)
    explain_compiling()
    code = _run_to_the_end(sys.argv[1:])
    if code == INTERRUPTED:
        # Nothing half written is ever visible, so there is no reason to wait for the tasks that still run.
        print("Interrupted. Finished work is kept.", file=sys.stderr, flush=True)
        os._exit(code)
    gc.freeze()  # or the exit would spend a fifth of a second collecting them
    sys.exit(code)
