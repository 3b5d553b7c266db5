"""Reports to the caller that a wait in a chain has timed out.

The chain then sets an int, the fault word. A run that returns arrays downloads its word with them.
A run whose results stay on the device writes to one word for the whole queue, which is read
whenever such data reaches the host.
"""

import weakref

import numpy as np

from cl_delegate.cl import Buffer, BufferResource, CLCommandQueue, Environment
from cl_delegate.cl.internals import resource_of
from cl_delegate.errors import DeviceError

_words: weakref.WeakKeyDictionary[CLCommandQueue, Buffer] = weakref.WeakKeyDictionary()


def timed_out() -> DeviceError:
    return DeviceError(
        "a chained launch gave up waiting for one of its own work groups, so its results are "
        "wrong. Load the model with chaining=False."
    )


def shared_word(environment: Environment) -> BufferResource:
    if environment.queue not in _words:
        _words.setdefault(
            environment.queue, Buffer.from_data(environment.context, np.zeros(1, np.int32))
        )
    return resource_of(_words[environment.queue])


def check_shared_word(environment: Environment) -> None:
    """Raise if the queue's fault word is set.

    The word is never cleared, since any tensor on the device may descend from the failed run.
    """
    if environment.queue in _words and _words[environment.queue].read_data(environment.queue)[0]:
        raise timed_out()


def finish_checked(environment: Environment) -> None:
    """Wait for the queue, and raise if its fault word is set."""
    if environment.queue in _words:
        check_shared_word(environment)  # The queue is in order, so this read waits for the rest.
    else:
        environment.queue.finish()
