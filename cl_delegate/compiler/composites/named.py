"""Rules for composites with a known name, which are applied before a composite is inlined.

The decomposition in the file defines a composite. So the name only selects a rule, whose pattern
must then match the decomposition, and no rule takes a number from the composite's attributes.
"""

from __future__ import annotations

from cl_delegate.compiler.composites import attention
from cl_delegate.compiler.elimination import remove_dead_nodes
from cl_delegate.compiler.fusion.groups import GroupIndex
from cl_delegate.compiler.fusion.rules import (
    NodeReplacements,
    Rule,
    accepted_matches,
    near_miss,
)
from cl_delegate.graph import Graph, Node
from cl_delegate.graph.editing import GraphEditor

# odml.rms_norm needs no rule: the search for norms makes one kernel of its decomposition.
RULES: dict[str, Rule[NodeReplacements]] = {
    "odml.scaled_dot_product_attention": attention.RULE,
}


def has_rule(call: Node) -> bool:
    return call.options.name in RULES


def rewrite_decomposition(name: str, body: Graph) -> str | None:
    """Apply the name's rule at the output of a specialized decomposition, or say why not."""
    rule, unknown = RULES[name], "its decomposition has a form that the rule does not know"
    with GraphEditor(body) as editor:
        index = GroupIndex(editor, [])
        root = editor.producer(body.outputs[0]) if len(body.outputs) == 1 else None
        if root is None:
            return unknown
        if (match := next(accepted_matches(rule, index, root), None)) is None:
            return near_miss(rule, index, root) or unknown
        for old, new in rule.replacement(match).items():
            editor.replace(old, new)
    remove_dead_nodes(body)
    return None
