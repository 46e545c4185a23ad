"""Fills a gap in Wine 8 that Windows does not have. `emulate` installs this as that Python's sitecustomize.

Cap'n Proto asks for the compressed size of each schema file, and aborts when Wine cannot tell. It makes no
use of the answer, so pycapnp's import of that one function is pointed at one that reports success.
"""

import ctypes
import struct
from ctypes import wintypes

import capnp

FILE_COMPRESSION_INFO, PAGE_READWRITE = 8, 4
Query = ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.HANDLE, ctypes.c_int, wintypes.LPVOID, wintypes.DWORD)
wines = Query(("GetFileInformationByHandleEx", ctypes.windll.kernel32))


@Query
def query(handle, kind, answer, size):
    return kind == FILE_COMPRESSION_INFO or wines(handle, kind, answer, size)


def address_of(function):
    return struct.pack("P", ctypes.cast(function, ctypes.c_void_p).value)


# The offsets are those of the PE format: to its header, and from there to the table of imported addresses.
base = ctypes.WinDLL(capnp.lib.capnp.__file__)._handle
header = base + ctypes.c_uint32.from_address(base + 0x3C).value
start, size = struct.unpack("II", ctypes.string_at(header + 0xE8, 8))
slot = ctypes.c_void_p(base + start + ctypes.string_at(base + start, size).index(address_of(wines)))
ctypes.windll.kernel32.VirtualProtect(slot, 8, PAGE_READWRITE, ctypes.byref(wintypes.DWORD()))
ctypes.memmove(slot, address_of(query), 8)
