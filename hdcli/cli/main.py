"""The `hd` program: its commands, and the one place where errors become exit codes."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import click

from hdcli.cli.help import Panels, rendered_help
from hdcli.errors import HdError, InputError, printable
from hdcli.version import __version__

COMMANDS = {
    "Find structure": ("pca", "cov"),
    "Test": ("mmd-test", "feature-test", "fdr"),
    "Estimate and predict": ("lasso", "shrink", "apply"),
    "Look and learn": ("inspect", "plot", "simulate"),
}
_PANELS = {name: panel for panel, names in COMMANDS.items() for name in names}


class _Commands(click.Group):
    """Loads only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_PANELS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        if cmd_name in _PANELS:
            function = cmd_name.replace("-", "_")
            return getattr(import_module(f"hdcli.cli.{function}"), function)
        self.commands = dict.fromkeys(_PANELS, self)  # from which click suggests the nearest name
        return None

    def get_help(self, ctx: click.Context) -> str:
        panels: Panels = {}
        for name, panel in _PANELS.items():
            panels.setdefault(panel, []).append(
                (f"{name:12}", self.get_command(ctx, name).help.partition("\n")[0])
            )
        panels["Options"] = [each.get_help_record(ctx) or ("", "") for each in self.get_params(ctx)]
        return rendered_help(ctx, panels, ["hd pca sample_data/khan.csv -o scores.csv", "hd pca --help"])


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="hd %(version)s")
@click.option(
    "--completion",
    type=click.Choice(["bash", "zsh", "fish"]),
    metavar="SHELL",
    help="Print the completion script for bash, zsh or fish.",
)
@click.pass_context
def program(context: click.Context, completion: str | None) -> None:
    """Statistics for data with more features than samples.

    Tables go to standard output or -o FILE, and the summary to standard error.
    """
    if completion:
        from click.shell_completion import shell_complete

        shell_complete(program, {}, "hd", "_HD_COMPLETE", f"{completion}_source")
    elif context.invoked_subcommand is None:
        click.echo(context.get_help())


def main(arguments: Sequence[str]) -> int:
    try:
        return program.main(list(arguments), prog_name="hd", standalone_mode=False) or 0
    except (KeyboardInterrupt, click.Abort):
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
    if isinstance(error, click.ClickException):
        command = getattr(getattr(error, "ctx", None), "command_path", "hd")
        return f"{' '.join(error.format_message().split())} (see {command} --help)", 2
    if isinstance(error, MemoryError):
        return f"out of memory ({error}); state what the job may use with --memory", 1
    return f"unexpected {type(error).__name__}: {error} (--debug shows where)", 1


def run_and_exit() -> NoReturn:
    # Collections that find nothing and the interpreter's teardown would take a tenth of a short run.
    gc.set_threshold(200_000)
    # Having seen a large block freed, glibc reuses such blocks rather than faulting in new pages for each.
    bytes(2**24)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by >&-
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that partial files go
    try:
        code = main(sys.argv[1:])
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    os._exit(code)
