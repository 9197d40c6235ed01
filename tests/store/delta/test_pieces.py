import io
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facejob.base.units import KIB, MIB
from facejob.store.delta.matching import cut_like, shared_ranges
from facejob.store.delta.pieces import HashingSource, cut, hashed, packed, unpacked
from facejob.store.delta.tensors import tensor_edges
from facejob.store.protocol import Source
from tests.rigs.checkpoints import safetensors, torch_zip

TENSORS = [random.Random(size).randbytes(size) for size in (3 * MIB + 5, 40 * KIB, 100, 2 * MIB)]


def source_of(folder, data):
    (path := folder / str(hash(data))).write_bytes(data)
    return Source(len(data), Source.of(data).read, str(path))


def unformatted(tensors, note):
    return note.encode() + b"".join(tensors)


@pytest.mark.parametrize("write", [safetensors, torch_zip, unformatted])
@pytest.mark.parametrize("tensors", [TENSORS, [bytes(3 * MIB), *TENSORS]], ids=["random", "zeros first"])
def test_tensors_that_moved_are_found_as_one_range(tmp_path, write, tensors):
    before, after = write(tensors, "step 9"), write(tensors, "step 10" * 1000)
    old, new = source_of(tmp_path, before), source_of(tmp_path, after)
    known = hashed(old, cut(old))
    ranges = shared_ranges(hashed(new, cut_like(new, cut(new), known)[0]), known)
    assert all(after[r.start : r.end] == before[r.copied_from : r.copied_from + r.size] for r in ranges)
    assert max(found.size for found in ranges) >= sum(map(len, tensors)) - MIB * (write is unformatted)


@pytest.mark.parametrize("sizes", [None, [1, MIB, 7, 99 * MIB]])
def test_pieces_hashed_on_the_way_are_those_hashed_beforehand(tmp_path, sizes):
    source, told = source_of(tmp_path, data := torch_zip(TENSORS)), []
    assert b"".join(HashingSource(source, cut(source), told.append).blocks(sizes)) == data
    assert told == [hashed(source, cut(source))] and unpacked(packed(told[0])) == told[0]


@given(st.sampled_from([safetensors, torch_zip]), st.lists(st.tuples(st.integers(-200, 200), st.integers(0, 255))))
def test_a_damaged_file_has_no_edge_outside_itself(write, damage):
    data = bytearray(write([bytes(20 * KIB)] * 2))
    for at, value in damage:
        data[at] = value
    assert all(0 < edge < len(data) for edge in tensor_edges(io.BytesIO(data), len(data)))
