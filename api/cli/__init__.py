"""The `ttc` command. Each subcommand imports what it needs, so that `--help` is quick."""

import json
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

import ttc
from ttc.cli import models, profiles, vendor
from ttc.commands import choice, say
from ttc.failures import as_errors
from ttc.zoo.commands import zoo

# 1 is a failed check, and 2 is also what click gives a wrong command line.
_EXIT_CODES = {ttc.InvalidInputError: 2, ttc.UnsupportedError: 3, ttc.DeviceFaultError: 4}
_BUG = 70


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        """Errors become a message and an exit code, and warnings a line each."""
        stop: Exception | None = None
        try:
            with warnings.catch_warnings(), as_errors(), _unwinding_when_killed():
                warnings.showwarning = lambda message, *_, **__: say(f"note: {message}", err=True)
                try:
                    super().invoke(ctx)
                except (click.ClickException, click.Abort, click.exceptions.Exit) as error:
                    stop = error
        except ttc.Error as error:
            if os.environ.get("TTC_TRACEBACK"):
                raise
            say(f"error: {error}", err=True)
            ctx.exit(next((c for kind, c in _EXIT_CODES.items() if isinstance(error, kind)), _BUG))
        except KeyboardInterrupt:  # click would give the code of a failed check.
            say("\nstopped", err=True)
            ctx.exit(128 + signal.SIGINT)
        if stop is not None:
            raise stop


@contextmanager
def _unwinding_when_killed() -> Iterator[None]:
    """Partial files and the cross-compiler's folder are then removed, as after Ctrl-C."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(ttc.__version__, prog_name="ttc")
def main() -> None:
    """Compile models to Tenstorrent kernels, and run them on a simulated card.

    MODEL is a StableHLO module ("-" for standard input), or a .onnx, .pt2 or .ttc file.
    """


@main.command()
@click.argument("card", type=choice("target"), required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the facts as JSON.")
def devices(card: str | None, as_json: bool) -> None:
    """List the simulated cards and systems, and draw a floor plan and the links between chips."""
    from ttc.devices import described, facts
    from ttc.hardware.systems import SYSTEMS

    systems = [SYSTEMS[card]] if card else list(SYSTEMS.values())
    if as_json:
        click.echo(json.dumps([facts(each) for each in systems]))
    else:
        click.echo("\n".join(described(systems)))


@main.command()
def doctor() -> None:
    """Report versions, extras, the cache and the vendor's stack, and try the simulator."""
    from ttc.doctor import findings

    for subject, found in findings():
        say(f"{subject:16}{found}")


@main.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def opt(args: Sequence[str]) -> None:
    """Run single compiler passes on IR."""
    from ttc.opt import main as run_passes

    run_passes(list(args))


for _command in (zoo, *models.COMMANDS, *profiles.COMMANDS, *vendor.COMMANDS):
    main.add_command(_command)
