"""Turning a function of arguments and `Options` groups into a command with the shared flags."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import Field, fields
from functools import partial
from inspect import Parameter, Signature, cleandoc, isclass, signature
from typing import TYPE_CHECKING, Annotated, Any, get_origin

import typer

from hdcli.options.base import Options, declaration, flag, value_type
from hdcli.options.running import FigureOnlyOptions, FigureOptions, OutputOptions, ReportOptions, RunOptions

if TYPE_CHECKING:
    from hdcli.analyses.result import Result

File = Annotated[str, typer.Argument(metavar="FILE", help="The input table, or - for standard input.")]


def command(
    *, examples: Sequence[str], figure: bool = True, figure_only: bool = False
) -> Callable[[Callable[..., "Result"]], typer.Typer]:
    """Declare a command.

    The function's parameters are typer arguments (the input paths), `Options` groups, whose fields become
    flags, and `workers`. Its docstring is the help. With `figure` it takes --plot and --color; with
    `figure_only`, -o names the figure.
    """

    def declare(analyse: Callable[..., "Result"]) -> typer.Typer:
        parameters = [each for each in signature(analyse).parameters.values() if each.name != "workers"]
        groups = {each.name: each.annotation for each in parameters if _is_group(each.annotation)}
        arguments = [each for each in parameters if each.name not in groups]
        drawing = FigureOnlyOptions if figure_only else FigureOptions
        shared = [ReportOptions if figure_only else OutputOptions, *([drawing] if figure else []), RunOptions]

        def run(**values: Any) -> int:
            from hdcli.cli.job import Job

            given = {each.name: values[each.name] for each in arguments}
            own = {name: _filled(group, values) for name, group in groups.items()}
            job = Job(
                arguments=[path for value in given.values() for path in _as_list(value)],
                options=list(own.values()),
                output=_filled(OutputOptions, values),
                figure=_filled(drawing, values),
                running=_filled(RunOptions, values),
            )
            return job.run(partial(analyse, **given, **own))

        flags = [each for group in [*groups.values(), *shared] for each in _flags(group)]
        flags.sort(key=lambda each: _panel_rank(each.annotation.__metadata__[0].rich_help_panel))
        run.__signature__ = Signature([*arguments, *flags])  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in [*arguments, *flags]}
        app = typer.Typer(add_completion=False, rich_markup_mode="rich")
        epilog = "Examples:\n\n" + "\n".join(f"  {example}" for example in examples)
        name = analyse.__name__.replace("_", "-")
        app.command(name, help=cleandoc(analyse.__doc__ or ""), epilog=epilog)(run)
        return app

    return declare


def _is_group(annotation: Any) -> bool:
    return isclass(annotation) and issubclass(annotation, Options)


def _filled(group: Any, values: dict[str, Any]) -> Any:
    return group(**{each.name: values.get(each.name) for each in fields(group)})


def _as_list(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


def _panel_rank(panel: str | None) -> int:
    """A command's own panels come first in its help, then the shared ones."""
    shared = ("Input", "File layout", "Output", "Running")
    return next((rank for rank, start in enumerate(shared) if (panel or "").startswith(start)), -1)


def _flags(group: type[Options]) -> Iterator[Parameter]:
    for each in fields(group):
        declared = declaration(each)
        repeatable = get_origin(each.type) is tuple
        option = typer.Option(
            _flag_forms(each),
            *declared.aliases,
            help=declared.help,
            metavar=declared.metavar or (" " if value_type(each) is bool else None),
            rich_help_panel=declared.panel or group.panel,
            show_default=each.default not in (None, ()) and each.default is not False,
        )
        annotation = Annotated[list[str] | None if repeatable else each.type, option]  # type: ignore[valid-type]
        default = None if repeatable else each.default
        yield Parameter(each.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _flag_forms(option_field: Field[Any]) -> str:
    name = flag(option_field.name)
    can_be_turned_off = value_type(option_field) is bool and option_field.default is not False
    return f"{name}/--no-{name[2:]}" if can_be_turned_off else name
