"""Prints docs/reference.md from the commands' help. `make docs` runs it, and a test checks that it is current."""

import click

from hdcli.cli.help import SHARED_PANELS
from hdcli.cli.main import program


def table(rows):
    cells = ([text.replace("|", "\\|") for text in row] for row in rows)
    return ["| Flag | Meaning |", "|---|---|", *(f"| `{name}` | {meaning} |" for name, meaning in cells), ""]


def reference():
    context = click.Context(program)
    lines = ["# Flag reference", "", "Generated from the help by `make docs`.", ""]
    shared = {}
    for name in program.list_commands(context):
        command = program.get_command(context, name)
        own = []
        for panel, rows in command.panels(context).items():
            if panel.startswith(SHARED_PANELS):
                for row in rows:
                    shared.setdefault(panel, {}).setdefault(row, []).append(name)
            else:
                own += rows
        lines += [f"## hd {name}", "", command.help, "", *table(own), "```sh", *command.examples, "```", ""]
    lines += ["## Shared flags", ""]
    for panel, users in shared.items():
        rows = [
            (flag, meaning + takers(names, program.list_commands(context)))
            for (flag, meaning), names in users.items()
        ]
        lines += [f"### {panel}", "", *table(rows)]
    return "\n".join(lines)


def takers(names, commands):
    others = [name for name in commands if name not in names]
    if not others:
        return ""
    word, listed = ("Only", names) if len(names) < len(others) else ("Not", others)
    return f" {word} for {', '.join(f'`{name}`' for name in listed)}."


if __name__ == "__main__":
    print(reference(), end="")
