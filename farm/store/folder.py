"""The files of a store: where they are, and how one appears whole or not at all."""

import json
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from farm.errors import FarmError, InputError
from farm.store.schema import FORMAT_VERSION


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def _marker(self) -> Path:
        return self.root / "store.json"

    def check_format(self) -> None:
        try:
            version = int(json.loads(self._marker.read_bytes())["format"])
        except FileNotFoundError:
            return
        except NotADirectoryError:
            raise InputError(f"the store {self.root} is not a folder") from None
        except OSError as error:
            raise InputError(f"cannot read the store {self.root}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self._marker} is damaged: it names no store format") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"the store {self.root} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade npu-farm, or use another store"
            )

    def create(self) -> None:
        self.check_format()
        if not self._marker.exists():
            text = json.dumps({"format": FORMAT_VERSION}) + "\n"
            self.write(self._marker.name, lambda file: file.write(text.encode()))

    def files(self, kind: str) -> list[Path]:
        """The whole Parquet files under `results` or `runs`, but for hidden ones."""
        self.check_format()
        try:
            names = os.listdir(self.root / kind)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise InputError(f"cannot read {self.root / kind}: {error.strerror}") from None
        whole = (name for name in names if name.endswith(".parquet") and name[0] != ".")
        return [self.root / kind / name for name in sorted(whole)]

    def write(self, name: str, fill: Callable[[BinaryIO], object]) -> None:
        target = self.root / name
        draft = target.with_name(f".{secrets.token_hex(8)}.draft")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                fill(file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            cause = error.strerror or error
            raise FarmError(f"cannot write to the store {self.root}: {cause}") from None
        finally:
            with suppress(OSError):
                draft.unlink()
