"""Joins a language model's signature, its embedders, its masks and a sampler into one graph."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from cl_delegate.cl.buffer import align
from cl_delegate.compiler.composites.inlining import decompositions_in
from cl_delegate.compiler.passes.stored_weights import keep_stored_weights
from cl_delegate.errors import InputError, ModelError, UnsupportedError, one_of
from cl_delegate.graph import Graph, Network, Node, Shape, Signature, StateSlot, Value
from cl_delegate.graph.state import store_node, stored_bytes
from cl_delegate.language import container as sections
from cl_delegate.language import layout
from cl_delegate.language.container import Container, SectionKind
from cl_delegate.language.embedders import embedder_for
from cl_delegate.language.layout import DECODE, DECODE_WITH_LOGITS, Layout
from cl_delegate.language.metadata import Metadata
from cl_delegate.language.step_inputs import StepInputs
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import require
from cl_delegate.ops.language import sampling
from cl_delegate.ops.movement.reshaping import reshape_node
from cl_delegate.tflite.decoding import unpack_deferred
from cl_delegate.tflite.reader import read_section

# The names that inputs have had in different exporters.
_TOKENS, _POSITIONS = ("tokens", "token_ids"), ("input_pos", "positions")
_MASKS, _WINDOW_MASKS = ("mask", "attn_mask"), ("local_mask", "attn_mask_local")
_EMBEDDERS = {"embeddings": sections.EMBEDDER, "per_layer_embeddings": sections.PER_LAYER_EMBEDDER}
# The sizes that a model with dynamic shapes gets, where its metadata gives none.
_DYNAMIC_PREFILL, _DYNAMIC_CONTEXT = 128, 4096


class StepGraphs:
    """Reads a file's models, places their caches, and builds the graph of each step on demand."""

    def __init__(self, container: Container, metadata: Metadata, half: bool, max_buffer: int):
        """With `half`, caches are stored in half. No buffer of state exceeds `max_buffer` bytes."""
        self._metadata, self._half = metadata, half
        self._networks = {
            role: read_section(content, f"its {role} model")
            for role in (sections.DECODER, *_EMBEDDERS.values())
            if (content := container.find(SectionKind.MODEL, role)) is not None
        }
        if sections.DECODER not in self._networks:
            others = one_of(s.name for s in container.sections if s.is_unsupported)
            if others:
                raise UnsupportedError(
                    f"the file holds no text decoder; these are unsupported: {others}"
                )
            raise ModelError("it holds no model")
        self._signatures = self._networks[sections.DECODER].signatures
        require(DECODE in self._signatures, "its model has no signature `decode`")
        inputs, outputs = self._named(self._signatures[DECODE])
        require("logits" in outputs, "its signature `decode` has no output `logits`")
        self._context = self._cache_length(inputs)
        prefills = {n: self._length(n) for n in self._signatures if n.startswith("prefill")}
        self._caches = {
            name: dataclasses.replace(
                value, shape=_fixed(value, self._context), shape_signature=None
            )
            for name, value in inputs.items()
            if name in map(self._cache_name, outputs)
        }
        first_free = 4 * (layout.TOKENS + max(prefills.values(), default=1))
        self.layout = Layout(
            vocabulary=outputs["logits"].channels,
            context=self._context,
            prefills=prefills,
            state_bytes=list(map(align, self._place_caches(first_free, half, max_buffer))),
        )

    def graph(self, step: str) -> Graph:
        """Build a step. Decoding returns the sampled token, and prefill returns nothing."""
        if step not in (DECODE, DECODE_WITH_LOGITS, *self.layout.prefills):
            known = one_of([DECODE, *self.layout.prefills])
            raise InputError(f"there is no signature {step!r}; the model has: {known}")
        length = self.layout.prefills.get(step, 1)
        signature = self._signatures[step if step in self.layout.prefills else DECODE]
        inputs, outputs = self._named(signature)
        start, count = _word(layout.POSITION, "position", 1), _word(layout.COUNT, "count", 1)
        settings = _word(layout.SAMPLER, "sampler", sampling.SETTINGS_WORDS)
        tokens = _word(layout.TOKENS, "tokens", length)

        nodes, stand_ins = list[Node](), dict[Value, Value]()
        for name, value in inputs.items():
            if self._cache_name(name) in self._caches:
                cache = stand_ins[value] = self._caches[self._cache_name(name)]
                fits = (_fixed(value, self._context), value.dtype) == (cache.shape, cache.dtype)
                require(fits, f"its signatures disagree about the cache {name!r}")
            else:
                made = stand_ins[value] = dataclasses.replace(
                    value, shape=self._shape(name, value, length)
                )
                nodes += self._compute(name, made, start, count, tokens)
        nodes += (
            self._networks[sections.DECODER].graphs[signature.graph].substituting(stand_ins).nodes
        )

        results: list[Value] = []
        stores = [
            store_node(stand_ins.get(value, value), self._caches[self._cache_name(name)])
            for name, value in outputs.items()
            if self._cache_name(name) in self._caches
        ]
        if step not in self.layout.prefills:
            token, after = tokens.intermediate("next"), start.intermediate("next")
            logits = outputs["logits"]
            logits.keep_float = True
            nodes += _nodes(token, lambda op: self._sample(op, logits, settings, start))
            nodes += _nodes(after, lambda op: op("ADD", start, 1))
            stores += [store_node(token, tokens), store_node(after, start)]
            results = [token, logits] if step == DECODE_WITH_LOGITS else [token]
        state = [start, count, settings, tokens, *self._caches.values()]
        graph = Graph(nodes + stores, state, results + [store.output for store in stores])
        graph = keep_stored_weights(graph, self._half)
        for part in (graph, *decompositions_in(graph)):
            for value in (value for node in part.nodes for value in node.operands):
                unpack_deferred(value)
        return graph

    def _named(self, signature: Signature) -> tuple[dict[str, Value], dict[str, Value]]:
        graph = self._networks[sections.DECODER].graphs[signature.graph]
        return (
            {name: graph.inputs[position] for name, position in sorted(signature.inputs.items())},
            {name: graph.outputs[position] for name, position in signature.outputs.items()},
        )

    def _cache_name(self, name: str) -> str:
        return self._metadata.cache_names.get(name, name)

    def _length(self, signature: str) -> int:
        inputs, _ = self._named(self._signatures[signature])
        positions = next((inputs[name] for name in _POSITIONS if name in inputs), None)
        if positions is None:
            raise UnsupportedError(f"the signature {signature!r} takes no positions")
        length = math.prod(_fixed(positions, min(_DYNAMIC_PREFILL, self._context)))
        require(length > 0, f"its signature {signature!r} takes no tokens")
        return length

    def _cache_length(self, inputs: dict[str, Value]) -> int:
        declared = self._metadata.max_tokens
        if mask := next((inputs[name] for name in _MASKS if name in inputs), None):
            return _fixed(mask, declared or _DYNAMIC_CONTEXT)[-1] if mask.shape else 0
        require(declared, "neither a mask nor its metadata gives the length of its cache")
        return declared

    def _shape(self, name: str, value: Value, length: int) -> Shape:
        shape = _fixed(value, length)
        if name in _MASKS and (value.shape_signature or (0,))[-1] < 0:
            return (*shape[:-1], self._context)
        return shape

    def _place_caches(self, first_free: int, half: bool, max_buffer: int) -> list[int]:
        """Put the caches into as few buffers as possible, since each is a kernel parameter."""
        sizes = [first_free]
        for cache in self._caches.values():
            is_half = half and cache.dtype == np.float32
            cache.state = StateSlot(0, 0, is_half)
            if align(sizes[-1]) + stored_bytes(cache) > max_buffer:
                sizes.append(0)
            cache.state = StateSlot(len(sizes) - 1, align(sizes[-1]), is_half)
            sizes[-1] = cache.state.offset + stored_bytes(cache)
        return sizes

    def _compute(
        self, name: str, wanted: Value, start: Value, count: Value, tokens: Value
    ) -> list[Node]:
        """Return the nodes that compute one input of the signature."""
        if name in _EMBEDDERS:
            require(_EMBEDDERS[name] in self._networks, f"it lacks the model that makes {name!r}")
            return _embedding(self._networks[_EMBEDDERS[name]], tokens, wanted)

        def describe(op: Decomposition) -> Value:
            inputs = StepInputs(op, start, count, tokens.size)
            if name in _TOKENS:
                return tokens
            if name in _POSITIONS:
                return inputs.positions()
            if name in _MASKS:
                return inputs.causal_mask(wanted)
            if name in _WINDOW_MASKS:
                return inputs.window_mask(wanted, self._metadata)
            if name == "param_tensor":
                return inputs.parameters(wanted.size)
            raise UnsupportedError(
                f"the model has the input {name!r}, which is neither a cache nor one that "
                "LiteRT-LM's CPU and GPU models have"
            )

        return _nodes(wanted, describe)

    def _sample(self, op: Decomposition, logits: Value, settings: Value, position: Value) -> Value:
        vocabulary = self.layout.vocabulary
        logits = op.cast(logits, np.float32)
        if self._metadata.suppressed:
            is_suppressed = np.isin(np.arange(vocabulary), self._metadata.suppressed)
            logits = op("ADD", logits, np.where(is_suppressed, -np.inf, 0).astype(np.float32))
        return sampling.sample(op, op.reshape(logits, vocabulary), settings, position)


def _fixed(value: Value, size: int) -> Shape:
    """Return the value's shape, with `size` wherever the model lets it change."""
    return tuple(size if own < 0 else own for own in value.shape_signature or value.shape)


def _word(first: int, name: str, size: int) -> Value:
    return Value(name, (size,), np.dtype(np.int32), state=StateSlot(0, 4 * first))


def _nodes(result: Value, describe: Callable[[Decomposition], Value]) -> list[Node]:
    """Return the nodes that `describe` adds, and those that make its value into `result`."""
    op = Decomposition(Node("STEP", [], [result]))
    try:
        return op.finish([op.reshape(op.cast(describe(op), result.dtype), *result.shape)])
    except ModelError as error:
        raise ModelError(
            f"its tensor {result.name!r} does not fit its signature: {error}"
        ) from None


def _embedding(network: Network, tokens: Value, wanted: Value) -> list[Node]:
    embedder = embedder_for(network, tokens.size)
    origin, made = Node("STEP", [], [wanted]), embedder.outputs[0]
    nodes = [*_nodes(embedder.inputs[0], lambda op: tokens), *embedder.nodes]
    if made.dtype != wanted.dtype:
        cast = Value(f"{made.name}/cast", made.shape, wanted.dtype)
        nodes.append(origin.derive("CAST", [made], made := cast))
    return [*nodes, reshape_node(origin, made, wanted)]
