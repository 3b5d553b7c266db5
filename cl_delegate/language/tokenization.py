"""Turns text into ids and back, with the tokenizer that a .litertlm file holds."""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence
from typing import Protocol

from cl_delegate.errors import ModelError
from cl_delegate.language.container import Container, SectionKind
from cl_delegate.language.extra import library

_MAX_JSON_BYTES = 256 << 20
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
# A character has at most four bytes, so this many tokens include the start of one.
_CONTEXT_TOKENS = 4


class Tokenizer(Protocol):
    """Special tokens are read from their text and written as it. No start token is added."""

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text. A model may have more ids than its tokenizer, and those have none."""


class _HuggingFace:
    def __init__(self, content: memoryview) -> None:
        tokenizers = library("tokenizers")
        try:
            # The length of the JSON comes first.
            text = zlib.decompressobj().decompress(content[8:], _MAX_JSON_BYTES).decode()
            self._tokenizer = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # The library raises plain exceptions.
            raise ModelError(f"its tokenizer is damaged: {error}") from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))


class _SentencePiece:
    """SentencePiece neither reads nor writes the text of control tokens, so they are split off."""

    def __init__(self, content: memoryview) -> None:
        processor = self._processor = library("sentencepiece").SentencePieceProcessor()
        try:
            processor.LoadFromSerializedProto(bytes(content))
        except (RuntimeError, OSError, ValueError) as error:
            raise ModelError(f"its tokenizer is damaged: {error}") from None
        self._size = processor.get_piece_size()
        controls = filter(processor.is_control, range(self._size))
        self._control_texts = {number: processor.id_to_piece(number) for number in controls}
        longest_first = sorted(self._control_texts.values(), key=len, reverse=True)
        self._controls = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for position, part in enumerate(self._controls.split(text)):
            is_control = position % 2
            ids += (
                [self._processor.piece_to_id(part)] if is_control else self._processor.encode(part)
            )
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        text, run = "", list[int]()
        for number in ids:
            if number in self._control_texts:
                text += self._decode_run(run) + self._control_texts[number]
                run = []
            elif number < self._size:
                run.append(number)
        return text + self._decode_run(run)

    def _decode_run(self, ids: list[int]) -> str:
        return str(self._processor.decode(ids)) if ids else ""


def read_tokenizer(container: Container) -> Tokenizer:
    if (content := container.find(SectionKind.SENTENCEPIECE_TOKENIZER)) is not None:
        return _SentencePiece(content)
    if (content := container.find(SectionKind.HUGGING_FACE_TOKENIZER)) is not None:
        return _HuggingFace(content)
    raise ModelError("it holds no tokenizer")


class TextStream:
    """Gives the text that each further token adds, in whole characters.

    A token's text may depend on what precedes it, as a leading space does, so each is decoded
    together with the tokens before it.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self._tokenizer, self._waiting = tokenizer, list[int]()
        self._context = list(prompt[-_CONTEXT_TOKENS:])
        while _INCOMPLETE in tokenizer.decode(self._context):
            del self._context[0]

    @property
    def is_inside_character(self) -> bool:
        return bool(self._waiting)

    def add(self, token: int) -> str:
        self._waiting.append(token)
        return "" if self._added_text().endswith(_INCOMPLETE) else self.flush()

    def flush(self) -> str:
        """Return the text of the waiting tokens, with U+FFFD for bytes that are no character."""
        text = self._added_text()
        self._context, self._waiting = self._waiting, []
        return text

    def _added_text(self) -> str:
        known = self._tokenizer.decode(self._context)
        whole = self._tokenizer.decode(self._context + self._waiting)
        # Some tokenizers mark a whole run of bytes as invalid if its end is.
        return (
            whole[len(known) :]
            if whole.startswith(known)
            else self._tokenizer.decode(self._waiting)
        )
