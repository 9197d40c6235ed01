"""A lease's channel: numbered boxes in the store, which only the holders of its key can open or make."""

import hmac
import secrets
import zlib
from collections.abc import Iterator

from facejob.records.launch import Channel
from facejob.records.letter import Letter
from facejob.store.layout import box_key
from facejob.store.protocol import NotFound, Store

_LARGEST_BOX = 64 * 2**20


def new_key() -> str:
    return secrets.token_hex(32)


def seal(channel: Channel, number: int, letter: Letter) -> bytes:
    from nacl.secret import Aead

    return bytes(Aead(_key(channel, "box")).encrypt(zlib.compress(letter.to_bytes()), _covered(channel, number)))


def unseal(channel: Channel, number: int, box: bytes) -> Letter | None:
    """None unless it was made with this key, for this lease, under this number."""
    from nacl.exceptions import CryptoError
    from nacl.secret import Aead

    try:
        data = Aead(_key(channel, "box")).decrypt(box, _covered(channel, number))
    except CryptoError:
        return None
    return Letter.parse(zlib.decompress(data), f"letter {number} of lease {channel.lease_id}")


def proof(channel: Channel, claim: str) -> str:
    """For a host to show that a claim in its report is its own."""
    return _key(channel, f"proof of {claim}").hex()


def _key(channel: Channel, use: str) -> bytes:
    return hmac.digest(bytes.fromhex(channel.key), use.encode(), "sha256")


def _covered(channel: Channel, number: int) -> bytes:
    return f"{channel.lease_id} {number}".encode()


def fetch_letter(store: Store, channel: Channel, number: int) -> Letter | None:
    try:
        return unseal(channel, number, store.get(box_key(channel.lease_id, number), 0, _LARGEST_BOX))
    except NotFound:
        return None


def post(store: Store, channel: Channel, letter: Letter) -> int:
    """Returns its number. A sender that died before it could note its number has left a box, which is passed over."""
    number = channel.seen + 1
    while fetch_letter(store, channel, number):
        number += 1
    store.put(box_key(channel.lease_id, number), seal(channel, number, letter))
    return number


def collect(store: Store, channel: Channel) -> Iterator[Letter]:
    """The letters after `channel.seen`, which moves on with them. With none waiting, it costs one request."""
    while letter := fetch_letter(store, channel, channel.seen + 1):
        channel.seen += 1
        yield letter
