"""How values cross Temporal: as pydantic's JSON."""

from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    DefaultPayloadConverter,
)

# The SDK makes a converter for each run, which would build every type's validator again.
_JSON = PydanticJSONPlainPayloadConverter()


class _Payloads(CompositePayloadConverter):
    def __init__(self) -> None:
        standard = DefaultPayloadConverter.default_encoding_payload_converters
        super().__init__(*(_JSON if c.encoding == _JSON.encoding else c for c in standard))


CONVERTER = DataConverter(payload_converter_class=_Payloads)
