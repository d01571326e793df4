"""`measure_dram`: drives the device's DRAM module alone."""

import operator
from collections.abc import Iterable
from typing import SupportsIndex

from torch_opal import _C
from torch_opal._files import StrPath
from torch_opal._hardware import Hardware, as_hardware


def measure_dram(
    hw: Hardware | StrPath, addresses: Iterable[SupportsIndex], outstanding: int | None = None
) -> int:
    """The DRAM clocks that it takes to read one burst at each byte address, in order.

    Args:
        hw: The hardware whose DRAM is measured. The configured device is not disturbed.
        addresses: Integers, or an array or tensor of them.
        outstanding: The most reads in flight at once; by default, what the controller accepts.
    """
    hardware = as_hardware(hw)
    if outstanding is not None:
        outstanding = _integer("outstanding", outstanding, least=1)
    if hasattr(addresses, "tolist"):
        addresses = addresses.tolist()
    checked = [_integer("an address", address, least=0) for address in addresses]
    return _C.measure_dram(dict(hardware), checked, outstanding)


def _integer(what: str, value: SupportsIndex, *, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"opal: {what} must be an integer, not {value!r}") from None
    if not least <= number < 2**63:
        raise ValueError(f"opal: {what} must be from {least} to 2**63 - 1, not {number}")
    return number
