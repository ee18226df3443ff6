"""Values to bytes and back: exactly, or not at all. docs/values.md specifies the encoding."""

from .classes import Classes, register
from .decoder import decode, decode_item, split_items
from .encoder import encode
from .errors import UnknownClass, UnstorableValue
from .jsonable import to_json
from .shapes import Inert
from .tracker import Tracker

__all__ = [
    "Classes",
    "Inert",
    "Tracker",
    "UnknownClass",
    "UnstorableValue",
    "decode",
    "decode_item",
    "encode",
    "register",
    "split_items",
    "to_json",
]
