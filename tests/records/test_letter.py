"""Someone who can read and write the bucket, but has no key, learns nothing and is not obeyed."""

import zlib

import pytest
from hypothesis import given, strategies

from facejob.records.launch import Access, Channel, Credentials
from facejob.records.letter import Letter
from facejob.store.backends.folder import FolderStore
from facejob.store.channel import collect, new_key, post, seal, unseal
from facejob.store.layout import box_key

LEASE, OTHER = "aaaaaaaaaa", "bbbbbbbbbb"
RENEWAL = Letter(stores=[Access(url="s3://b", credentials=Credentials(secret="canary-51c0ffee"))])


@pytest.fixture
def ends(tmp_path):
    ours = Channel(lease_id=LEASE, key=new_key())
    return FolderStore(tmp_path, durable=False), ours, ours.model_copy()


def test_letters_arrive_once_and_in_order_even_if_a_sender_died(ends):
    store, ours, hosts = ends
    post(store, ours, Letter(run_id=LEASE))
    ours.seen = post(store, ours, RENEWAL)
    assert ours.seen == 2 and list(collect(store, hosts)) == [Letter(run_id=LEASE), RENEWAL]
    assert not list(collect(store, hosts))
    box = store.get(box_key(LEASE, 2))
    assert b"canary" not in box and zlib.compress(RENEWAL.to_bytes())[:20] not in box


def test_forged_replayed_and_redirected_boxes_are_ignored_and_then_replaced(ends):
    store, ours, hosts = ends
    ours.seen = post(store, ours, RENEWAL)
    assert list(collect(store, hosts))
    for box in (
        b"",
        RENEWAL.to_bytes(),
        store.get(box_key(LEASE, 1)),
        seal(Channel(lease_id=LEASE, key=new_key()), 2, RENEWAL),
        seal(Channel(lease_id=OTHER, key=ours.key), 2, RENEWAL),
    ):
        store.put(box_key(LEASE, 2), box)
        assert not list(collect(store, hosts))
    assert post(store, ours, Letter(run_id=OTHER)) == 2 and list(collect(store, hosts)) == [Letter(run_id=OTHER)]


@given(strategies.integers(0), strategies.integers(1, 255))
def test_no_changed_box_opens(place, flip):
    channel = Channel(lease_id=LEASE, key="11" * 32)
    box = bytearray(seal(channel, 1, RENEWAL))
    box[place % len(box)] ^= flip
    assert unseal(channel, 1, bytes(box)) is None
