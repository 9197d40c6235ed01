from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from facejob.base.units import GIB, MIB
from facejob.store.delta.parts import SMALLEST_PART, Shape, copied_size, parts_of, size_of
from facejob.store.protocol import Earlier, Fragment

SIZES = st.one_of(st.integers(1, 200), st.integers(1, 6 * MIB), st.integers(1, 40 * MIB))


def layout(pairs):
    """From (new bytes, shared bytes) in turn. What is shared lay twice as far into the earlier file."""
    shared, at = [], 0
    for new, old in pairs:
        shared.append(Fragment(at + new, old, 2 * (at + new)))
        at += new + old
    return Earlier("earlier", shared), at


@given(
    st.lists(st.tuples(st.just(0) | SIZES, SIZES), min_size=1, max_size=12), st.just(0) | SIZES, st.sampled_from(Shape)
)
def test_parts_cover_the_file_within_the_limits_of_s3(pairs, tail, shape):
    earlier, size = layout(pairs)
    parts = parts_of(earlier, size + tail, shape)
    fragments = [fragment for part in parts for fragment in part]
    assert [fragments[0].start, fragments[-1].end] == [0, size + tail]
    assert all(first.end == second.start and first.size for first, second in pairwise(fragments))
    assert all(SMALLEST_PART <= size_of(part) <= 4 * SMALLEST_PART for part in parts[:-1])
    assert shape is not Shape.EQUAL or len({size_of(part) for part in parts[:-1]}) <= 1
    assert shape is Shape.JOINED or all(len(part) == 1 for part in parts)
    for fragment in (fragment for fragment in fragments if fragment.copied_from is not None):
        (whole,) = [found for found in earlier.shared if found.start <= fragment.start and fragment.end <= found.end]
        assert fragment.copied_from - fragment.start == whole.copied_from - whole.start


def test_a_new_header_before_each_tensor_costs_only_itself():
    earlier, size = layout([(64, 2 * MIB), (64, 16 * MIB)] * 20)
    assert size - sum(map(copied_size, parts_of(earlier, size, Shape.JOINED))) == 40 * 64


def test_joins_and_parts_are_bounded_for_a_huge_file():
    earlier, size = layout([(64, 2 * MIB), (64, 100 * MIB)] * 1000)
    parts = parts_of(earlier, size, Shape.JOINED)
    assert size > 99 * GIB and len(parts) <= 10_000 and all(len(part) == 1 for part in parts)
    assert sum(map(copied_size, parts)) > 0.8 * size
