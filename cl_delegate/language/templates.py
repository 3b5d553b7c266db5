"""Renders a conversation with a model file's chat template, which is a stranger's code."""

from __future__ import annotations

import datetime
import json
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from cl_delegate.errors import InputError, ModelError, UnsupportedError, printable
from cl_delegate.language.extra import library
from cl_delegate.language.metadata import Metadata

Message = Mapping[str, str]  # With a "role" and a "content".

_MAX_SECONDS = 5.0
_MAX_REPEATED_ITEMS = 1 << 20
_MAX_INTEGER_BITS = 1 << 12


class ChatTemplate:
    """Jinja's sandbox keeps the template from Python's objects, and a deadline ends its loops."""

    def __init__(self, metadata: Metadata, start_text: str, stop_text: str) -> None:
        if not metadata.template and not metadata.affixes:
            raise UnsupportedError("the model has no chat template; use generate")
        self._source, self._affixes = metadata.template, metadata.affixes
        self._names = {"bos_token": start_text, "eos_token": stop_text}
        self._template: Any = None

    def render(self, messages: Sequence[Message]) -> str:
        """Return the conversation, followed by the opening of the model's next turn."""
        if not self._source:
            turns = (m["content"].join(self._affixes.get(m["role"], ("", ""))) for m in messages)
            return "".join(turns) + self._affixes.get("assistant", ("", ""))[0]
        sandbox = None if self._template else _sandbox()
        deadline, earlier_tracer = time.thread_time() + _MAX_SECONDS, sys.gettrace()

        def watch(frame: Any, event: str, argument: Any) -> Any:
            if time.thread_time() > deadline:
                raise TimeoutError(f"it took over {_MAX_SECONDS:.0f} seconds")
            return watch

        try:
            if sandbox is not None:
                self._template = sandbox.from_string(self._source)
            sys.settrace(watch)
            copies = list(map(dict, messages))
            return str(
                self._template.render(messages=copies, add_generation_prompt=True, **self._names)
            )
        except InputError:
            raise
        except Exception as error:  # A template can raise whatever Python's operators do.
            cause = printable(f"{type(error).__name__}: {error}")
            raise ModelError(f"the model's chat template failed: {cause}") from None
        finally:
            sys.settrace(earlier_tracer)


def _sandbox() -> Any:
    """Create an environment with the settings and helpers that Hugging Face's templates expect."""
    sandbox = library("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.intercepted_binops = frozenset({"*", "**"})
    sandbox.binop_table |= {"*": _bounded_product, "**": _bounded_power}
    sandbox.filters["tojson"] = lambda item, **options: json.dumps(
        item, **{"ensure_ascii": False} | options
    )
    sandbox.globals["raise_exception"] = _refuse
    sandbox.globals["strftime_now"] = lambda layout: datetime.datetime.now().strftime(layout)
    return sandbox


def _refuse(reason: object) -> NoReturn:
    raise InputError(
        f"the model's chat template refuses this conversation: {printable(str(reason))}"
    )


def _bounded_product(left: Any, right: Any) -> Any:
    for count, items in ((left, right), (right, left)):
        if isinstance(count, int):
            is_long = hasattr(items, "__len__") and count * len(items) > _MAX_REPEATED_ITEMS
            if is_long or count.bit_length() > _MAX_INTEGER_BITS:
                raise OverflowError("a product is too large")
    return left * right


def _bounded_power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and base.bit_length() * exponent > _MAX_INTEGER_BITS:
        raise OverflowError("a power is too large")
    return base**exponent
