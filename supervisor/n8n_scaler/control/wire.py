"""A message as one line of JSON, and back, checked against its annotations.

pydantic could do this, but importing it would slow `status` down and stay in the daemon's memory.
"""

import json
from dataclasses import asdict, fields, is_dataclass
from enum import Enum
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from n8n_scaler.control.messages import Refusal, Reply, Request


class Malformed(Exception):
    pass


def encode(message: Request | Reply | Refusal) -> bytes:
    return json.dumps({type(message).__name__: asdict(message)}).encode() + b"\n"


def decode_request(line: bytes) -> Request:
    request: Request = _decode(line, get_args(Request))
    return request


def decode_reply(line: bytes) -> Reply | Refusal:
    reply: Reply | Refusal = _decode(line, (*get_args(Reply), Refusal))
    return reply


def _decode(line: bytes, kinds: tuple[type, ...]) -> Any:
    try:
        ((name, body),) = _build(dict, json.loads(line)).items()
        return _build({kind.__name__: kind for kind in kinds}[name], body)
    except ValueError, KeyError, TypeError, OverflowError, RecursionError:
        raise Malformed from None


def _build(kind: Any, value: Any) -> Any:
    if isinstance(kind, UnionType):
        (required,) = set(get_args(kind)) - {NoneType}
        return None if value is None else _build(required, value)
    if get_origin(kind) is tuple:
        return tuple(_build(get_args(kind)[0], each) for each in _build(list, value))
    if isinstance(kind, type) and is_dataclass(kind):
        kinds = {field.name: field.type for field in fields(kind)}
        return kind(**{key: _build(kinds[key], each) for key, each in _build(dict, value).items()})
    if issubclass(kind, Enum):
        return kind(value)
    # Not isinstance, to which True is a number.
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise TypeError
