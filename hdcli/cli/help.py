"""Help in panels: a command's own options, then the shared ones, then examples."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

Panels = dict[str, list[tuple[str, str]]]

SHARED_PANELS = ("Input", "File layout", "Output", "Running")


class PanelledOption(click.Option):
    def __init__(self, *names: Any, panel: str, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.panel = panel


class PanelledCommand(click.Command):
    def __init__(
        self, name: str, argument_help: Mapping[str, str], examples: Sequence[str], **settings: Any
    ) -> None:
        super().__init__(name, **settings)
        self.argument_help, self.examples = argument_help, examples

    def panels(self, context: click.Context) -> Panels:
        panels: Panels = {"Arguments": list(self.argument_help.items())}
        options = [each for each in self.params if isinstance(each, PanelledOption)]
        for option in sorted(options, key=lambda each: _rank(each.panel)):
            panels.setdefault(option.panel, []).append(option.get_help_record(context) or ("", ""))
        return panels

    def get_help(self, ctx: click.Context) -> str:
        return rendered_help(ctx, self.panels(ctx), self.examples)


def _rank(panel: str) -> int:
    return next((rank for rank, start in enumerate(SHARED_PANELS) if panel.startswith(start)), -1)


def rendered_help(context: click.Context, panels: Panels, examples: Sequence[str]) -> str:
    from rich.console import Console
    from rich.panel import Panel
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False, force_terminal=sys.stdout.isatty())
    console.width = min(console.width, 110)
    paragraphs = (" ".join(each.split()) for each in (context.command.help or "").split("\n\n"))
    with console.capture() as captured:
        console.print(context.get_usage(), style="bold")
        console.print("", *(f"{each}\n" for each in paragraphs), sep="\n")
        for title, rows in panels.items():
            table = Table.grid(padding=(0, 2))
            table.add_column(style="cyan", max_width=28, overflow="fold")
            table.add_column(overflow="fold")
            for row in rows:
                table.add_row(*row)
            console.print(Panel(table, title=title, title_align="left", border_style="dim"))
        console.print("\nExamples:", style="bold")
        console.print(*(f"  {example}" for example in examples), sep="\n", soft_wrap=True)
    return captured.get().rstrip("\n")
