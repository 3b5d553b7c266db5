"""Defines `LanguageModel`, and the conversations that it holds."""

from __future__ import annotations

import functools
import numbers
import os
from collections.abc import Callable, Iterable
from typing import Any

from cl_delegate.errors import InputError, ModelError
from cl_delegate.language.container import Container
from cl_delegate.language.engine import Engine, Text
from cl_delegate.language.generation import Generation, Token, essential_stops
from cl_delegate.language.metadata import Tokens, read_metadata
from cl_delegate.language.templates import ChatTemplate
from cl_delegate.language.tokenization import read_tokenizer
from cl_delegate.ops.language.sampling import Sampler
from cl_delegate.options import (
    TensorStorageType,
    make_options,
    options_for_model,
    without_quick_start,
)
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.runtime.loading import begin_driver_start
from cl_delegate.tflite.source import ModelSource


class LanguageModel:
    """Runs a .litertlm file. It takes the options of `load`. Threads may share it."""

    @freeing_on_failure
    def __init__(
        self,
        path_or_bytes: ModelSource,
        device: Any = None,
        precision: str = "f32",
        storage: TensorStorageType | str | None = None,
        **options: Any,
    ) -> None:
        chosen = make_options(device=device, precision=precision, storage=storage, **options)
        chosen = options_for_model(chosen, is_file=isinstance(path_or_bytes, str | os.PathLike))
        chosen = without_quick_start(chosen, "a language model")
        container = Container(path_or_bytes)
        begin_driver_start(chosen)
        with container.naming_errors():
            metadata = self._metadata = read_metadata(container)
            self._tokenizer = read_tokenizer(container)
        self._start, pad = self._ids_of(metadata.start), self._ids_of(metadata.pad)
        self._stops = essential_stops(list(map(self._ids_of, metadata.stops)))
        self._engine = Engine(container, metadata, pad[0] if len(pad) == 1 else 0, chosen)
        self._is_closed = False
        try:
            self._checked_ids(self._start)
        except InputError as error:
            raise ModelError(f"{container.origin}: its start token is damaged: {error}") from None

    def tokenize(self, text: str) -> list[int]:
        """Return the ids of a text, without a start token."""
        return self._tokenizer.encode(_checked_text(text, "the text"))

    def detokenize(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode(self._checked_ids(ids))

    def generate(
        self,
        prompt: str | Iterable[int],
        max_tokens: int | None = 64,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Generation:
        """Continue a prompt, whatever was generated before. The work is done as tokens are taken.

        Text gets the model's start token, and ids are used as given. A temperature of 0 takes the
        likeliest token. Without `max_tokens`, only a stop token or a full cache ends the text.
        """
        sampler = Sampler.checked(temperature, top_k, top_p, seed)
        ids = self._prompt_ids(prompt) if isinstance(prompt, str) else self._checked_ids(prompt)
        return self._continue(Text(ids, sampler, reuses_cache=False), "prompt", max_tokens)

    def chat(self, system: str | None = None) -> Chat:
        """Begin a conversation in the model's chat template, with an optional system message."""
        self._require_open()
        return Chat(self, None if system is None else _checked_text(system, "system"))

    def close(self) -> None:
        """Free the device memory. It never waits for another thread."""
        self._is_closed = True
        self._engine.close()

    def __enter__(self) -> LanguageModel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        first_stop = min(self._stops, key=lambda ids: (len(ids), ids), default=())
        texts = (
            self._tokenizer.decode([i for i in ids if i >= 0]) for ids in (self._start, first_stop)
        )
        return ChatTemplate(self._metadata, *texts)

    def _require_open(self) -> None:
        if self._is_closed:
            raise InputError("this model has been closed; load it again")

    def _ids_of(self, tokens: Tokens) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(tokens) if isinstance(tokens, str) else tokens)

    def _prompt_ids(self, text: str) -> list[int]:
        """Tokenize a text, and add the start token unless the text begins with it."""
        ids = self._checked_ids(self.tokenize(text))
        return ids if tuple(ids[: len(self._start)]) == self._start else [*self._start, *ids]

    def _checked_ids(self, ids: Any) -> list[int]:
        if isinstance(ids, str | bytes | bytearray) or not isinstance(ids, Iterable):
            raise InputError(f"expected a list of token ids, not {type(ids).__name__}")
        items, vocabulary = list(ids), self._engine.layout.vocabulary
        for item in items:
            if type(item) is not int and not _is_integer(item):
                raise InputError(f"a token id is an integer, not {item!r}")
            if not 0 <= item < vocabulary:
                raise InputError(
                    f"the token id {item} is outside the vocabulary, which has the ids 0 to "
                    f"{vocabulary - 1}"
                )
        return list(map(int, items))

    def _continue(
        self,
        text: Text,
        what: str,
        max_tokens: int | None,
        on_token: Callable[[Token], None] = lambda token: None,
    ) -> Generation:
        self._require_open()
        if max_tokens is not None and not (_is_integer(max_tokens) and max_tokens >= 0):
            raise InputError(f"max_tokens must be None or an integer from 0, not {max_tokens!r}")
        if not text.ids:
            raise InputError(f"the {what} is empty, so there is no token to continue from")
        if len(text.ids) > self._engine.context:
            raise InputError(
                f"the {what} has {len(text.ids):,} tokens, and is longer than the model's cache, "
                f"which holds {self._engine.context:,}"
            )
        return Generation(self._engine, self._tokenizer, text, self._stops, max_tokens, on_token)


class Chat:
    """Holds a conversation. `LanguageModel.chat` begins one."""

    def __init__(self, model: LanguageModel, system: str | None) -> None:
        self._model, self._template = model, model._template
        self._messages = [] if system is None else [{"role": "system", "content": system}]

    def send(
        self,
        message: str,
        max_tokens: int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Generation:
        """Add the user's message, and yield the reply. The conversation keeps what was yielded.

        Only the tokens that the model's cache lacks are read, which is usually just the message.
        """
        sampler = Sampler.checked(temperature, top_k, top_p, seed)
        question = {"role": "user", "content": _checked_text(message, "the message")}
        reply = {"role": "assistant", "content": ""}

        def keep(token: Token) -> None:
            reply["content"] += token.text

        ids = self._model._prompt_ids(self._template.render([*self._messages, question]))
        text = Text(ids, sampler, reuses_cache=True)
        generation = self._model._continue(text, "conversation", max_tokens, keep)
        self._messages += [question, reply]
        return generation


def engine_of(model: LanguageModel) -> Engine:
    return model._engine


def _is_integer(item: object) -> bool:
    return isinstance(item, numbers.Integral) and not isinstance(item, bool)


def _checked_text(text: Any, what: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"{what} must be a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{what} is not valid Unicode: {error}") from None
    return text
