"""Conversions for the value types of numpy, pydantic and dateutil. None of them is imported here."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from .errors import Unfit
from .layouts import ConvertedLayout
from .shapes import SECRET


def _array_data(value: Any) -> dict[str, Any]:
    numpy = sys.modules["numpy"]
    array = numpy.asarray(value)
    if array.dtype.hasobject or not array.dtype.itemsize or array.dtype.metadata:
        raise Unfit(f"its dtype, {array.dtype}, is not plain bytes; store its .tolist()")
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    dtype = numpy.lib.format.dtype_to_descr(array.dtype)
    return {"dtype": dtype, "shape": list(array.shape), "order": order, "bytes": array.tobytes(order)}


def _array(data: dict[str, Any]) -> Any:
    numpy = sys.modules["numpy"]
    dtype = numpy.lib.format.descr_to_dtype(data["dtype"])
    # frombuffer refuses dtypes that hold pointers, and takes no more memory than the bytes given.
    flat = numpy.frombuffer(bytearray(memoryview(data["bytes"])), dtype)
    if dtype.kind == "U" and flat.view(f"{dtype.str[0]}u4").max(initial=0) > sys.maxunicode:
        raise ValueError("it holds characters that are not Unicode")
    return flat.reshape(list.copy(data["shape"]), order=data["order"])


def _scalar(cls: Any, data: dict[str, Any]) -> Any:
    scalar = _array(data).reshape(())[()]
    if type(scalar) is not cls and scalar.dtype != sys.modules["numpy"].dtype(cls):
        raise TypeError(f"{scalar.dtype} is not {cls.__name__}")
    return scalar if type(scalar) is cls else cls(scalar)  # longlong and int64 share a dtype string.


def _offset(zone: Any) -> int:
    return int(zone.utcoffset(None).total_seconds())


def library_layout(cls: Any, name: str) -> ConvertedLayout | None:
    """The conversion for `cls`, if it is one of those that are built in."""
    converted = partial(ConvertedLayout, cls, name)
    bases = {base.__name__ for base in cls.__mro__}
    match cls.__module__.partition(".")[0], cls.__name__:
        case "numpy", "ndarray":
            return converted(_array_data, _array)
        case "numpy", "str_":
            return converted(lambda text: "".join(text), lambda text: cls("" + text))
        case "numpy", "bytes_":
            return converted(lambda data: b"".join([data]), lambda data: cls(b"" + data))
        case "numpy", _ if "generic" in bases:
            return converted(_array_data, partial(_scalar, cls))
        case "pydantic", "SecretStr" | "SecretBytes" | "Secret":
            return converted(cls.get_secret_value, cls, SECRET)
        case "pydantic", _ if bases & {"_BaseUrl", "_BaseMultiHostUrl"}:
            return converted(str, cls)
        case "pydantic", "ByteSize":
            return converted(int, cls)
        case "pydantic_core", "Url" | "MultiHostUrl":
            return converted(str, cls)
        case "pydantic_core", "TzInfo":
            return converted(_offset, cls)
        case "dateutil", "tzutc":
            return converted(lambda _: None, lambda _: cls())
        case "dateutil", "tzoffset":
            return converted(
                lambda zone: [zone.tzname(None), _offset(zone)], lambda data: cls(data[0], data[1])
            )
    return None
