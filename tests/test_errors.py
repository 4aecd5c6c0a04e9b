import pickle

import pytest

from clpd.errors import BusyError, ImageBatchError, OptionError, ServiceError


@pytest.mark.parametrize(
    "error",
    [
        BusyError("queue", "The queue is full."),
        ImageBatchError("image 1 failed.", [[], None]),
        OptionError("read: unknown name."),
        ServiceError("Unauthorized.", 401),
    ],
    ids=lambda error: type(error).__name__,
)
def test_pickling_keeps_type_message_and_attributes(error):
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), str(restored), vars(restored)) == (type(error), str(error), vars(error))
