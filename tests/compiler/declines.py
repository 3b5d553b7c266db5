"""Collects what `inspect --explain` would print."""

import cl_delegate as cld
from cl_delegate.compiler.compilation import Compilation
from cl_delegate.compiler.pipeline import run_pipeline
from cl_delegate.tflite.reader import read_network


def declines_of(subject, pass_name, **options):
    """Returns the sentences of one pass, joined by newlines."""
    graph, reports = read_network(subject.model).graphs[0], {}
    shapes = [array.shape for array in subject.inputs]
    state = Compilation(graph, shapes, cld.cl.Environment.shared(), cld.Options(**options))
    run_pipeline(state, lambda report, state: reports.update({report.name: report}))
    return "\n".join(map(str, reports[pass_name].declines))
