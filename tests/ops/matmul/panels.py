"""Emulated panel units, and the choice of a pipelined tiling."""

import dataclasses

from cl_delegate.codegen.panel_units import BY_TILES
from cl_delegate.compiler.select.selection import cheapest
from tests.support import check, variants_of

SHORT_LINES = dataclasses.replace(BY_TILES, is_present=lambda device: True)
# Hopper's layout, and room for its larger tiles.
LONG_LINES = dataclasses.replace(SHORT_LINES, line_chunks=8, extended_memory=228 << 10)


def check_tiling(variant, subject, pick, **options):
    def choose(node, choices):
        own = [choice for choice in choices if choice.variant.name == variant]
        return pick(own) if own else cheapest(node, choices)

    assert variant in variants_of(check(subject, choose, **options))


def smallest(**sizes):
    """Picks the tiling with those sizes that has the least code, since emulation builds slowly."""

    def pick(choices):
        fitting = [c for c in choices if sizes.items() <= c.candidate.tiling._asdict().items()]
        return min(fitting, key=lambda choice: sum(choice.candidate.tiling))

    return pick
