"""Reads pickles of plain data and numpy arrays. Any other pickle could run code, and is refused."""

import pickle
from collections import OrderedDict
from typing import Any, BinaryIO

import numpy as np
from numpy._core import multiarray, numeric

_NUMPY = {
    ("multiarray", "_reconstruct"): multiarray._reconstruct,
    ("multiarray", "scalar"): multiarray.scalar,
    ("numeric", "_frombuffer"): numeric._frombuffer,  # type: ignore[attr-defined]
}
_ALLOWED = {
    ("collections", "OrderedDict"): OrderedDict,
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    # How protocol 2 spells bytes, and empty bytes.
    ("_codecs", "encode"): lambda text, _encoding: text.encode("latin1"),
    ("__builtin__", "bytes"): lambda: b"",
    **{
        (f"numpy.{core}.{module}", name): function
        for core in ("core", "_core")
        for (module, name), function in _NUMPY.items()
    },
}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(
                f"it asks for {module}.{name}, and only plain data and numpy arrays are allowed"
            )
        return _ALLOWED[module, name]


def load_plain_pickle(file: BinaryIO) -> Any:
    """Raises ValueError, with the cause, for a pickle that is damaged or not plain data."""
    try:
        return _DataUnpickler(file, encoding="latin1").load()
    except Exception as error:  # pickle documents no limit to what a damaged file raises
        raise ValueError(str(error) or type(error).__name__) from error
