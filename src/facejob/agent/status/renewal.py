"""Taking up the store credentials that the client renews. Every open store signs with them from then on."""

import threading
from contextlib import suppress

from facejob.base.errors import FacejobError
from facejob.providers.host_folder import HostFolder
from facejob.records.launch import Launch
from facejob.records.letter import Letter
from facejob.store.channel import collect, seal, unseal
from facejob.store.protocol import Store

_LOOKS_IN_A_LIFETIME = 60


class Renewal:
    def __init__(self, launch: Launch, folder: HostFolder) -> None:
        """A restarted agent's launch may have expired, so the last letter is kept on the disk, sealed."""
        self._launch, self._kept = launch, folder.lease / "renewal"
        self._channel = launch.channel and launch.channel.model_copy()
        with suppress(OSError):
            if self._channel and (letter := unseal(self._channel, 0, self._kept.read_bytes())):
                self._take(letter)

    def follow(self, store: Store, over: threading.Event) -> None:
        allowance, expiry = self._launch.allowance, self._launch.credentials_expire_at
        if not (self._channel and allowance and expiry):
            return
        while not over.wait(min((expiry - allowance.started_at) / _LOOKS_IN_A_LIFETIME, 60)):
            with suppress(FacejobError, OSError):
                for letter in collect(store, self._channel):
                    if self._take(letter):
                        self._kept.write_bytes(seal(self._channel, 0, letter))

    def _take(self, letter: Letter) -> bool:
        if not letter.stores or letter.run_id not in (None, self._launch.spec.run_id):
            return False
        for access, renewed in zip(self._launch.stores, letter.stores, strict=False):
            old, new = access.credentials, renewed.credentials
            if old and new and (new.expires_at or 0) >= (old.expires_at or 0):
                vars(old).update(vars(new))
        return True
