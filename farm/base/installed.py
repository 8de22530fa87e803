"""Tells a user's own files from those of Python, of its libraries and of the farm."""

import os
import site
import sysconfig
from pathlib import Path

_INSTALLED = tuple(
    os.path.join(os.path.realpath(folder), "")
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    )
)


def is_users_file(path: str) -> bool:
    real = os.path.realpath(path)
    return not real.startswith(_INSTALLED) and "site-packages" not in Path(real).parts
