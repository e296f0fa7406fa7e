"""Opening a file so that the program that writes it can still append to, rename or delete it."""

import os
import sys
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    GENERIC_READ = 0x80000000
    SHARE_READ_WRITE_DELETE = 0x7
    OPEN_EXISTING = 3
    INVALID_HANDLE = wintypes.HANDLE(-1).value

    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.restype = wintypes.HANDLE
    _create_file.argtypes = (
        wintypes.LPCWSTR,
        wintypes.DWORD,
        wintypes.DWORD,
        wintypes.LPVOID,
        wintypes.DWORD,
        wintypes.DWORD,
        wintypes.HANDLE,
    )

    def _descriptor(path: str, flags: int) -> int:
        """Python's own handles keep a file from being renamed or deleted."""
        sharing = SHARE_READ_WRITE_DELETE
        handle = _create_file(path, GENERIC_READ, sharing, None, OPEN_EXISTING, 0, None)
        if handle == INVALID_HANDLE:
            error = ctypes.WinError(ctypes.get_last_error())
            error.filename = path
            raise error
        return msvcrt.open_osfhandle(handle, flags)

else:

    def _descriptor(path: str, flags: int) -> int:
        return os.open(path, flags)


def open_shared(path: Path) -> BinaryIO:
    """Open a file for reading, with no lock of any kind."""
    return open(os.fspath(path), "rb", opener=_descriptor)
