"""What the `ttc` command and `ttc zoo` share. It imports little, so that `--help` is quick."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ttc.options import BY_NAME, CHOICES

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
PATH = click.Path(path_type=Path, readable=False)


def say(text: str, *, err: bool = False, nl: bool = True) -> None:
    """Names and generated text come from the model, and must not steer the terminal."""
    plain = re.sub(r"[\0-\10\13-\37\177-\237]", lambda found: ascii(found[0])[1:-1], text)
    click.echo(plain, err=err, nl=nl)


def choice(option: str) -> click.Choice[Any]:
    return click.Choice([value for value in CHOICES[option] if value is not None])


def by_name(option: str, text: str) -> Decorator:
    """An option that may be given again for the weights that a pattern matches."""
    return click.option(
        "--" + option.replace("_", "-"),
        metavar=f"[PATTERN=][{'|'.join(BY_NAME[option])}]",
        multiple=True,
        callback=lambda _, __, given: given or None,
        help=text,
    )


def together(*options: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
