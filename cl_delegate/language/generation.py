"""The stream of tokens that continues a prompt."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from cl_delegate.language.tokenization import TextStream, Tokenizer

if TYPE_CHECKING:
    from cl_delegate.language.engine import Engine, Text

StopSequences = Collection[tuple[int, ...]]


@dataclasses.dataclass(frozen=True)
class Token:
    """Holds a token's id and the text that it adds, which is empty inside a character."""

    id: int
    text: str


class Generation(Iterator[Token]):
    """Yields tokens as the device makes them. `generate` and `Chat.send` return one."""

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        text: Text,
        stops: StopSequences,
        max_tokens: int | None,
        on_token: Callable[[Token], None] = lambda token: None,
    ) -> None:
        self._stop_reason: Literal["stop_token", "max_tokens", "cache_full"] | None = None
        self._on_token = on_token
        stream = TextStream(tokenizer, text.ids)
        self._tokens = _with_text(self._ids(engine, text, stops, max_tokens), stream)

    @property
    def stop_reason(self) -> Literal["stop_token", "max_tokens", "cache_full"] | None:
        """Why the text ended, or None while it has not, or if an error ended it."""
        return self._stop_reason

    def __next__(self) -> Token:
        token = next(self._tokens)
        self._on_token(token)
        return token

    def _ids(
        self, engine: Engine, text: Text, stops: StopSequences, limit: int | None
    ) -> Iterator[int]:
        held: list[int] = []  # They may be the start of a stop sequence.
        made = 0
        while made != limit and len(text.ids) <= engine.context:
            made += 1
            held.append(engine.next_token(text, is_last=made == limit))
            while held and not any(stop[: len(held)] == tuple(held) for stop in stops):
                yield held.pop(0)
            if tuple(held) in stops:
                self._stop_reason = "stop_token"
                return
        yield from held
        self._stop_reason = "max_tokens" if made == limit else "cache_full"
        if made != limit:
            reason = f"the text ends because the model's cache of {engine.context:,} tokens is full"
            warnings.warn(reason, RuntimeWarning, stacklevel=4)


def essential_stops(stops: Collection[tuple[int, ...]]) -> StopSequences:
    """Drop each stop sequence that contains another, so that the tokens around that one are kept.

    Exporters list the end of a turn after every punctuation mark too, in case the two form a token.
    """

    def contains(longer: Sequence[int], shorter: Sequence[int]) -> bool:
        return any(longer[i : i + len(shorter)] == shorter for i in range(len(longer)))

    stops = set(filter(None, stops))
    return {stop for stop in stops if not any(contains(stop, other) for other in stops - {stop})}


def _with_text(ids: Iterator[int], stream: TextStream) -> Iterator[Token]:
    """Add each token's text. One that ends inside a character waits to see if it is the last."""
    waiting = None
    for number in ids:
        if waiting is not None:
            yield Token(waiting, "")
        text = stream.add(number)
        waiting = number if stream.is_inside_character else None
        if waiting is None:
            yield Token(number, text)
    if waiting is not None:
        yield Token(waiting, stream.flush())
