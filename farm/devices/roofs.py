"""A real device's roofs, measured in a child process that has the device to itself."""

import os

from farm.base.errors import FarmError
from farm.base.in_child import exit_with_parent, parent_connection
from farm.base.processes import (
    Child,
    inherited_environment,
    measuring_environment,
)
from farm.devices import real_device
from farm.devices.exclusive import exclusive
from farm.devices.real import Roofs


def measure_roofs(device: str) -> Roofs:
    """{"compute": {name: flop/s}, "memory": {name: bytes/s}}. Takes a few seconds.

    Raises InputError if this machine has no such device.
    """
    real_device(device).hardware()
    child = Child(__name__, measuring_environment(inherited_environment()), os.getcwd())
    try:
        child.connection.send(device)
        roofs = child.connection.recv()
    except (EOFError, OSError):
        roofs = None
    finally:
        ending = child.end(grace_s=2)
    if roofs is None:
        raise FarmError(f"the process that measures the roofs of {device} {ending}")
    return roofs


def main() -> None:
    exit_with_parent()
    connection = parent_connection()
    device = real_device(connection.recv())
    with exclusive():
        connection.send(device.roofs())


if __name__ == "__main__":
    main()
