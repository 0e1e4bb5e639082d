"""Values that are nested in tuples, dictionaries, dataclasses and caches. A conversion's script may hold these."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any


def children(value: Any) -> list[tuple[Any, Any]] | None:
    """Each with its key or position. None for what holds no others."""
    if isinstance(value, Mapping):
        return list(value.items())
    if is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if not any(kind.__module__ == "transformers.cache_utils" for kind in type(value).__mro__):
        return None
    try:
        return list(enumerate(value))
    except (AttributeError, TypeError):  # Such as that of a recurrent layer, which has no keys.
        held = vars(value).items()
        return [(name, item) for name, item in held if hasattr(item, "shape") or children(item)]


def paths(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Whatever is nested in `value` but None, in order, each with the keys and positions that lead to it."""
    inner = children(value)
    for key, item in inner or ():
        yield from paths(item, (*path, key))
    if inner is None and value is not None:
        yield path, value


def leaves(value: Any) -> Iterator[tuple[str, Any]]:
    """As `paths`, each with the name under which it is directly held, if there is one."""
    return ((path[-1] if path and isinstance(path[-1], str) else "", leaf) for path, leaf in paths(value))


def map_leaves(convert: Callable[[Any], Any], value: Any) -> Any:
    """`value` with whatever is nested in its tuples, lists, dictionaries and dataclasses converted, in order."""
    if isinstance(value, Mapping):
        return {key: map_leaves(convert, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_leaves(convert, item) for item in value]
        if hasattr(value, "_fields"):
            return type(value)(*items)
        return items if isinstance(value, list) else tuple(items)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **map_leaves(convert, dict(children(value) or ())))
    return convert(value)
