"""The pass that applies the rewrites for decoders, in order."""

from collections.abc import Sequence

from cl_delegate.compiler.decoder.attention import append_in_attention, rewrite_attention
from cl_delegate.compiler.decoder.duplicates import remove_duplicates
from cl_delegate.compiler.decoder.layers import fuse_layers
from cl_delegate.compiler.elimination import remove_dead_nodes
from cl_delegate.compiler.fusion.rules import Declines
from cl_delegate.graph import Graph
from cl_delegate.ops.definition import Target


def fuse_decoder(graph: Graph, targets: Sequence[Target], declines: Declines) -> None:
    remove_duplicates(graph)
    rewrite_attention(graph, targets, declines)
    remove_dead_nodes(graph)
    append_in_attention(graph)
    fuse_layers(graph)
