"""What a source was when this cache first met it. A later build must find the same."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rocforge.errors import InputError
from rocforge.files import write_atomically
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.process import redact

_FORMAT = 1


@dataclass(frozen=True)
class Pin:
    """One recorded value, such as the hash of a URL's file or the commit of a tag."""

    subject: str
    file: Path

    @classmethod
    def of(cls, subject: str, settings: Settings) -> Self:
        subject = redact(subject)
        return cls(subject, settings.cache / "source-pins" / f"{cache.digest(subject)}.json")

    def read(self) -> str | None:
        try:
            return str(json.loads(self.file.read_bytes())["value"])
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"The record of {self.subject} is damaged.", f"Delete {self.file}."
            ) from error

    def first(self, value: str) -> str:
        """Record `value` unless another was recorded before, and return the one that stands."""
        if recorded := self.read():
            return recorded
        document = {"format": _FORMAT, "subject": self.subject, "value": value}
        write_atomically(self.file, json.dumps(document, indent=2) + "\n")
        return value

    def enforce(self, value: str) -> None:
        if (recorded := self.first(value)) != value:
            raise InputError(
                f"{self.subject} has changed since it was first built: "
                f"it was {recorded}, and is now {value}.",
                f"If you trust the change, delete {self.file} and run the command again.",
            )
