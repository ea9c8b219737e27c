"""Where logins are kept: the system's keyring, else a file that only the user can read. All of this blocks."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from attrs import frozen

_KEYRING_SERVICE = "ivralo"


@frozen
class Login:
    home: Path
    account: str
    address: str
    """Of the API. A login that was made for one address is never given out for another."""

    @property
    def file(self) -> Path:
        return self.home / "logins" / f"{self.account}.json"

    def load(self) -> dict[str, str]:
        """Empty if there is none, or it is damaged: either way, logging in is the cure."""
        # The file is the newer of the two, since saving to the keyring removes it.
        stored = self.file.read_bytes() if self.file.exists() else self._from_keyring()
        try:
            secrets = json.loads(stored or "")
        except ValueError:
            return {}
        return secrets if isinstance(secrets, dict) and secrets.get("address") == self.address else {}

    def save(self, secrets: dict[str, str]) -> str:
        """Says where it went."""
        import keyring

        text = json.dumps(secrets | {"address": self.address})
        # Each backend has errors of its own, and one accepts a secret only to drop it.
        with suppress(Exception):
            keyring.set_password(_KEYRING_SERVICE, self.account, text)
        if self._from_keyring() == text:
            self.file.unlink(missing_ok=True)
            return "the system's keyring"
        self.file.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=self.file.parent, delete=False) as private:
            private.write(text)
        os.replace(private.name, self.file)
        return f"{self.file}, which only you can read"

    def forget(self) -> bool:
        """False if the keyring still holds it."""
        import keyring

        self.file.unlink(missing_ok=True)
        with suppress(Exception):
            keyring.delete_password(_KEYRING_SERVICE, self.account)
        return self._from_keyring() is None

    def _from_keyring(self) -> str | None:
        import keyring

        with suppress(Exception):
            return keyring.get_password(_KEYRING_SERVICE, self.account)
        return None
