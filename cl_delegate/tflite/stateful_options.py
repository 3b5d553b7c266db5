"""The option rows of variables, control flow, recurrent layers and detection."""

from cl_delegate.tflite.option_fields import Row

STATEFUL_ROWS: dict[str, Row] = {}
# Custom operators whose options are a FlexBuffers map, with their option type's field names.
CUSTOM_MAPS: tuple[str, ...] = ()
