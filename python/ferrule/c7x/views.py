"""Arrays in the service's shared memory, which refuse to be used once their data is gone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ExpiredError

Array = np.ndarray[Any, np.dtype[Any]]

_DESCRIPTIVE = frozenset(("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides"))
# Arithmetic arrives through __array_ufunc__, and NumPy's functions through __array_function__.
_SPECIAL_METHODS = """array bool complex contains dlpack float format getitem index int iter setitem
    str"""


class Lease:
    """The right to use some shared memory. It holds until `ended` says why it does not."""

    __slots__ = ("ended",)

    def __init__(self) -> None:
        self.ended: str | None = None


class View(Array):
    """An array under a lease, as are its slices. Copies and results of arithmetic are free of it.

    `np.asarray`, `np.array` and the buffer protocol go round the check, since NumPy does not ask a
    subclass. What they give is stale after the lease, but never unmapped.
    """

    __slots__ = ("_lease",)
    _lease: Lease | None

    def __array_finalize__(self, source: object) -> None:
        lease = source._lease if isinstance(source, View) else None
        if lease and not np.may_share_memory(_plain(self), _plain(source)):  # type: ignore[arg-type]
            lease = None
        self._lease = lease

    def __getattribute__(self, name: str) -> Any:
        if name[0] != "_" and name not in _DESCRIPTIVE:
            _check(self)
        return super().__getattribute__(name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        result = getattr(ufunc, method)(*map(_unwrap, inputs), **_unwrap(options))
        # `view += 1` must leave a view, with its lease.
        targets = options.get("out", ())
        return targets[0] if len(targets) == 1 else result

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        _unwrap((arguments, options))
        return super().__array_function__(function, types, arguments, options)

    def __setitem__(self, index: Any, value: Any) -> None:
        unwrap(self)[_unwrap(index)] = _unwrap(value)

    def copy(self, order: Any = "C") -> Any:
        return unwrap(self).copy(order)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.copy().__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __repr__(self) -> str:
        if self._lease and self._lease.ended:
            return f"<expired view of shape {self.shape}>"
        return repr(_plain(self))


def lend(lease: Lease, memory: memoryview, offset: int, shape: Any, dtype: np.dtype[Any]) -> View:
    view = View(shape, dtype, memory, offset)
    view._lease = lease
    return view


def unwrap(view: View) -> Array:
    """The same memory as an ordinary array, if the lease holds."""
    _check(view)
    return _plain(view)


def _plain(view: View) -> Array:
    return np.asarray(view)


def _check(view: View) -> None:
    lease = view._lease
    if lease and lease.ended:
        raise ExpiredError(f"this array was in shared memory, and {lease.ended}")


def _unwrap(value: Any) -> Any:
    if isinstance(value, View):
        return unwrap(value)
    if isinstance(value, dict):
        return {key: _unwrap(item) for key, item in value.items()}
    return type(value)(map(_unwrap, value)) if type(value) in (list, tuple) else value


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(view: View, *arguments: Any, **options: Any) -> Any:
        _check(view)
        return method(view, *arguments, **options)

    return call


for _name in (f"__{word}__" for word in _SPECIAL_METHODS.split()):
    setattr(View, _name, _checked(getattr(View, _name)))
