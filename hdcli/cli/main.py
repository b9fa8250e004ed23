"""The `hd` program: its commands, and the one place where errors become exit codes."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from hdcli import __version__
from hdcli.errors import HdError, InputError, printable

COMMANDS = {
    "Find structure": ("pca", "cov"),
    "Test": ("mmd-test", "feature-test", "fdr"),
    "Estimate and predict": ("lasso", "shrink", "apply"),
    "Look and learn": ("inspect", "plot", "simulate"),
}
_PANELS = {
    name: panel
    for panel, names in COMMANDS.items()
    for name in names
    if find_spec(f"hdcli.cli.{name.replace('-', '_')}")
}


class _Commands(TyperGroup):
    """Builds only the command that is asked for."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands.update(dict.fromkeys(_PANELS))  # type: ignore[arg-type]  # for "did you mean"

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _PANELS:
            return None
        function = cmd_name.replace("-", "_")
        command: Any = typer.main.get_command(getattr(import_module(f"hdcli.cli.{function}"), function))
        command.rich_help_panel = _PANELS[cmd_name]
        return command


app = typer.Typer(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]}, pretty_exceptions_enable=False
)


@app.callback(invoke_without_command=True, subcommand_metavar="COMMAND [ARGS]...")
def _hd(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Statistics for data with more features than samples.

    Tables go to standard output or -o FILE, and the summary to standard error. Try: hd pca --help
    """
    if version:
        print(f"hd {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        context.get_help()  # rich prints it


def main(arguments: Sequence[str]) -> int:
    try:
        return typer.main.get_command(app).main(list(arguments), prog_name="hd", standalone_mode=False) or 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if "--debug" in arguments:
            import traceback

            traceback.print_exc()
        message, code = _explained(error)
        with suppress(OSError):
            print(printable(f"hd: error: {message}"), file=sys.stderr)
        return code


def _explained(error: Exception) -> tuple[str, int]:
    if isinstance(error, HdError):
        return str(error), 2 if isinstance(error, InputError) else 1
    if isinstance(error, typer.TyperException):
        command = getattr(getattr(error, "ctx", None), "command_path", "hd")
        return f"{' '.join(error.format_message().split())} (see {command} --help)", 2
    if isinstance(error, MemoryError):
        return f"out of memory ({error}); state what the job may use with --memory", 1
    return f"unexpected {type(error).__name__}: {error} (--debug shows where)", 1


def run_and_exit() -> NoReturn:
    # Collections that find nothing and the interpreter's teardown would take a tenth of a short run.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that partial files go
    try:
        code = main(sys.argv[1:])
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    os._exit(code)
