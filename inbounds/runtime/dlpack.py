"""Reads where a DLPack capsule's tensor lies. The capsule is not consumed, so it keeps that memory alive."""

from __future__ import annotations

import ctypes


class _Tensor(ctypes.Structure):
    """DLTensor, which is the first member of the capsule's DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),  # in elements; null for row-major
        ("byte_offset", ctypes.c_uint64),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def locate(capsule: object) -> tuple[int, bool]:
    """The first element's address, and whether the others follow it in row-major order."""
    tensor = _contents(capsule, b"dltensor").contents
    stride, is_row_major = 1, True
    for axis in reversed(range(tensor.rank if tensor.strides else 0)):
        is_row_major &= tensor.shape[axis] == 1 or tensor.strides[axis] == stride
        stride *= tensor.shape[axis]
    return tensor.data + tensor.byte_offset, is_row_major
