"""The `cl-delegate generate` and `cl-delegate chat` commands."""

from __future__ import annotations

import io
import json
import re
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from cl_delegate.cli import common
from cl_delegate.errors import printable
from cl_delegate.language.generation import Generation
from cl_delegate.language.model import LanguageModel
from cl_delegate.ops.language.sampling import Sampler

_Command = TypeVar("_Command", bound=Callable[..., Any])
# A model's text must not be able to send commands to the terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_INTERRUPTED, _INTERRUPTED_STATUS = "interrupted", 130
_REASONS = {
    "stop_token": "The model ended the text.",
    "max_tokens": "The text ends at --max-tokens.",
    "cache_full": "The text ends because the model's cache is full.",
    _INTERRUPTED: "The text was interrupted.",
}
_SAMPLING = ("temperature", "top_k", "top_p", "seed")
_OPTIONS = (
    click.option(
        "--max-tokens", type=click.IntRange(0), help="The most tokens. By default, no limit."
    ),
    click.option(
        "--temperature", type=float, default=0.0, help="0, the default, takes the likeliest token."
    ),
    click.option("--top-k", type=int, help="Draw from only this many of the likeliest tokens."),
    click.option(
        "--top-p", type=float, help="Draw from the likeliest tokens that have this probability."
    ),
    click.option("--seed", type=int, help="Make the draws repeatable."),
    common.model_options,
    common.tuning_option,
    common.stored_plans_option,
    common.json_option,
)


def _shared_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("model", type=common.PATH)
@click.argument("prompt")
@_shared_options
def generate(model: Path, prompt: str, as_json: bool, **options: Any) -> None:
    """Continue PROMPT with the language model in a .litertlm file."""
    language_model, settings = _load(model, options)
    with language_model:
        if _show(language_model.generate(prompt, **settings), as_json) == _INTERRUPTED:
            sys.exit(_INTERRUPTED_STATUS)


@click.command()
@click.argument("model", type=common.PATH)
@click.option("--system", metavar="TEXT", help="The system message.")
@_shared_options
def chat(model: Path, system: str | None, as_json: bool, **options: Any) -> None:
    """Talk to the language model in a .litertlm file, with a line for each message.

    Ctrl-C cuts a reply short, and the end of the input ends the chat.
    """
    language_model, settings = _load(model, options)
    with language_model:
        conversation = language_model.chat(system)
        while line := _next_line():
            if line.strip():
                _show(conversation.send(line.rstrip("\r\n"), **settings), as_json)


def _load(path: Path, options: dict[str, Any]) -> tuple[LanguageModel, dict[str, Any]]:
    """Return the model, and those of the options that belong to each text."""
    settings = {name: options.pop(name) for name in ("max_tokens", *_SAMPLING)}
    Sampler.checked(*(settings[name] for name in _SAMPLING))  # Before the wait for the model.
    with common.progress("Building kernels"):
        return LanguageModel(path, **options), settings


def _next_line() -> str:
    if sys.stdin.isatty():
        click.echo("> ", nl=False, err=True)
    try:
        return sys.stdin.readline()
    except UnicodeDecodeError as error:
        raise click.ClickException(f"the input is not text: {error}") from None


def _show(generation: Generation, as_json: bool) -> str:
    """Stream a text and report its speed, or print both as a line of JSON. Return why it ended."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    tokens, moments = [], [time.perf_counter()]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the text ends because")  # The report says so.
            for token in generation:
                tokens.append(token)
                moments.append(time.perf_counter())
                if not as_json:
                    click.echo(_for_terminal(token.text), nl=False, color=True)
    except KeyboardInterrupt:
        pass
    reason = generation.stop_reason or _INTERRUPTED
    first = moments[1] - moments[0] if len(moments) > 1 else None
    rate = (len(moments) - 2) / (moments[-1] - moments[1]) if len(moments) > 2 else None
    if as_json:
        text = {"text": "".join(t.text for t in tokens), "ids": [token.id for token in tokens]}
        speed = {"first_token_seconds": first, "tokens_per_second": rate}
        click.echo(json.dumps(text | {"stop_reason": reason} | speed))
        return reason
    report = f"{len(tokens)} token{'s' * (len(tokens) != 1)}"
    report += "" if first is None else f", the first after {first:.3f} s"
    report += "" if rate is None else f", then {rate:.1f} tokens/s"
    click.echo()
    click.echo(f"{report}. {_REASONS[reason]}", err=True)
    return reason


def _for_terminal(text: str) -> str:
    if not sys.stdout.isatty():
        return text
    return _CONTROL_CHARACTERS.sub(lambda found: printable(found[0]), text)
