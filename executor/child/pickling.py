"""cloudpickle, extended to the objects of a host's script that it cannot send by value."""

import functools
import io
import sys
import typing
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

_CACHED = type(functools.cache(len))


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CACHED) and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters()), vars(value)
        if type(value) is typing.NewType and not _is_importable(value):
            return typing.NewType, (value.__name__, value.__supertype__)
        if type(value) is functools.cached_property:  # In Python 3.11 it holds a lock.
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if type(value) is weakref.WeakKeyDictionary:  # The cache of a singledispatch function.
            return weakref.WeakKeyDictionary, (dict(value),)
        return super().reducer_override(value)


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _is_importable(value: Any) -> bool:
    if value.__module__ in ("__main__", *cloudpickle.list_registry_pickle_by_value()):
        return False
    found = sys.modules.get(value.__module__)
    for name in getattr(value, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is value
