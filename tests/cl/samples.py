"""A small kernel that several tests build and launch."""

import numpy as np

from cl_delegate import cl

FILL = "__kernel void fill(__global int* out, int n) { out[get_global_id(0)] = n; }"


def filled(queue, kernel):
    buffer = cl.Buffer(queue.context, 32, "int32")
    kernel.reset_binding_counter()
    kernel.set_next_argument(buffer.handle)
    kernel.set_next_argument(np.int32(5))
    queue.dispatch(kernel, (2,), (4,)).wait()
    return buffer.read_data(queue).tolist()
