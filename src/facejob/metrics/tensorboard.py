"""The scalars in a TensorBoard event file."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from facejob.base.units import MIB
from facejob.metrics.curves import Reading

# The fields of event.proto, summary.proto and tensor.proto that scalars use. `*` marks a repeated one.
_MESSAGES = {
    "Event": {"step": (2, "INT64"), "summary": (5, "Summary")},
    "Summary": {"value": (1, "*Value")},
    "Value": {"tag": (1, "BYTES"), "simple_value": (2, "FLOAT"), "tensor": (8, "Tensor")},
    "Tensor": {
        "dtype": (1, "INT32"),
        "tensor_content": (4, "BYTES"),
        "float_val": (5, "*FLOAT"),
        "double_val": (6, "*DOUBLE"),
    },
}
_PACKED_AS = {1: struct.Struct("<f"), 2: struct.Struct("<d")}
"""By the tensor's dtype."""
_LENGTH = struct.Struct("<Q")
_BEFORE, _AFTER = 12, 4  # The length with its checksum, and the record's checksum.
_LARGEST_RECORD = 256 * MIB


@cache
def _event_type() -> Any:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="events.proto"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, spelled) in fields.items():
            label, kind = kinds.LABEL_REPEATED if "*" in spelled else kinds.LABEL_OPTIONAL, spelled.lstrip("*")
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))


def read_events(blocks: Iterable[bytes]) -> Reading:
    """The last record may be cut off. Raises ValueError for one that is damaged."""
    parse = _event_type().FromString
    scalars: defaultdict[bytes, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    for record in _records(blocks):
        try:
            event = parse(record)
        except DecodeError:
            raise ValueError("one of its records is damaged") from None
        for value in event.summary.value[:]:
            number = value.simple_value
            if number or value.HasField("simple_value") or (number := _scalar(value.tensor)) is not None:
                steps, numbers = scalars[value.tag]
                steps.append(event.step)
                numbers.append(number)
    reading = Reading()
    for tag, (steps, numbers) in scalars.items():
        if tag != b"hp_metric" or numbers != [-1]:  # Lightning's placeholder.
            reading.add(tag.decode(errors="replace"), "step", steps, numbers)
    return reading


def _records(blocks: Iterable[bytes]) -> Iterator[bytes]:
    data = b""
    for block in blocks:
        data, at = data + block, 0
        last_start = len(data) - _BEFORE - _AFTER
        while at <= last_start:
            (length,) = _LENGTH.unpack_from(data, at)
            if at + length > last_start:
                if length > _LARGEST_RECORD:
                    raise ValueError("one of its records is damaged")
                break
            yield data[at + _BEFORE : at + _BEFORE + length]
            at += _BEFORE + length + _AFTER
        data = data[at:]


def _scalar(tensor: Any) -> float | None:
    if not (packing := _PACKED_AS.get(tensor.dtype)):
        return None
    content = tensor.tensor_content
    numbers = packing.unpack(content) if len(content) == packing.size else tensor.float_val or tensor.double_val
    return float(numbers[0]) if len(numbers) == 1 else None
