"""Printing differences."""

import sys

import click

from mountctl.printing import safe, wants_colour

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "\\": "yellow"}

colour_option = click.option(
    "--color",
    "colour",
    type=click.Choice(["auto", "always", "never"]),
    default="auto",
    help="Colour differences. Default: on a terminal, unless $NO_COLOR is set.",
)


def is_coloured(colour: str) -> bool:
    return colour == "always" or (colour == "auto" and wants_colour())


def print_patch(text: str, colour: str) -> None:
    """A diff with its two lines of names. In a pipe it is exact, so that `patch` can apply it."""
    if not (colour == "always" or sys.stdout.isatty()):
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()
        return
    from sharedosfs.text.invisible import reveal

    shown, coloured = safe(reveal(text.replace("\r\n", "\n"))), is_coloured(colour)
    names, marker, hunks = shown.partition("\n@@")
    if marker:
        shown = f"{click.style(names, bold=True)}\n{in_colour('@@' + hunks)}"
    click.echo(shown, nl=False, color=coloured)


def in_colour(hunks: str) -> str:
    lines = hunks.split("\n")[:-1]
    return "".join(
        f"{click.style(line, fg=_COLOURS[line[:1]]) if line[:1] in _COLOURS else line}\n" for line in lines
    )
