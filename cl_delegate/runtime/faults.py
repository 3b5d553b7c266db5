"""How a chain's timed-out wait reaches the caller.

A run that returns arrays gets its fault word with them. A run whose results stay on the device
writes to one word for the whole environment, which is read whenever such data reaches the host.
"""

import weakref

import numpy as np

from cl_delegate.cl import Buffer, BufferResource, Environment
from cl_delegate.errors import DeviceError

_words: weakref.WeakKeyDictionary[Environment, Buffer] = weakref.WeakKeyDictionary()


def timed_out() -> DeviceError:
    return DeviceError(
        "a chained launch gave up waiting for one of its own work groups, so its results are "
        "wrong. Load the model with chaining=False."
    )


def shared_word(environment: Environment) -> BufferResource:
    if environment not in _words:
        _words.setdefault(environment, Buffer.from_data(environment.context, np.zeros(1, np.int32)))
    return _words[environment]._resource()


def check_shared_word(environment: Environment) -> None:
    """The word is never cleared: any tensor on the device may descend from the failed run."""
    if environment in _words and _words[environment].read_data(environment.queue)[0]:
        raise timed_out()
