"""TensorBoard event files, without their checksums."""

import struct


def field(number, data):
    size = bytes([len(data)]) if len(data) < 128 else bytes([len(data) % 128 + 128, len(data) // 128])
    return bytes([number << 3 | 2]) + size + data


def record(event):
    return struct.pack("<Q4x", len(event)) + event + bytes(4)


def events(scalars, first_step=0):
    return b"".join(
        record(bytes([0x10, step]) + field(5, field(1, field(1, tag.encode()) + struct.pack("<Bf", 0x15, value))))
        for tag, values in scalars.items()
        for step, value in enumerate(values, first_step)
    )
