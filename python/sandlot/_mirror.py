"""Derives blocking methods from asynchronous ones, with their signatures and docstrings."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from ._drivers import finish
from ._handle import Scoped

if TYPE_CHECKING:
    from typing_extensions import Self

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A", bound=Scoped)
M = TypeVar("M", bound="Mirror[Any]")

Kind = type[M] | Callable[[], type[M]]


class Mirror(Generic[A]):
    """The blocking face of a handle whose session has the Blocking driver."""

    _inner: A

    @classmethod
    def _of(cls, inner: A) -> Self:
        mirror = cls.__new__(cls)
        mirror._inner = inner
        return mirror

    def __repr__(self) -> str:
        return repr(self._inner).replace("<Async", "<", 1)

    def __enter__(self) -> Self:
        finish(self._inner.__aenter__())
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        finish(self._inner.__aexit__(kind, error, traceback))


class Attribute(Generic[T]):
    """The inner handle's attribute of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._get = attrgetter("_inner." + name)

    @overload
    def __get__(self, mirror: None, owner: type) -> Self: ...
    @overload
    def __get__(self, mirror: Mirror[Any], owner: type) -> T: ...
    def __get__(self, mirror: Mirror[Any] | None, owner: type) -> Any:
        return self if mirror is None else self._get(mirror)


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    return _derive(method, finish)


# `kind` is a function where the class is not yet defined.
def handle(kind: Kind[M], method: Callable[Concatenate[Any, P], Awaitable[Any]]) -> Callable[Concatenate[Any, P], M]:
    return _derive(method, lambda coroutine: _class(kind)._of(finish(coroutine)))


def handles(
    kind: Kind[M], method: Callable[Concatenate[Any, P], Awaitable[Any]]
) -> Callable[Concatenate[Any, P], list[M]]:
    return _derive(method, lambda coroutine: [_class(kind)._of(inner) for inner in finish(coroutine)])


def iterating(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    return _derive(method, _iterate)


def _class(kind: Kind[M]) -> type[M]:
    return kind if isinstance(kind, type) else kind()


def _derive(method: Callable[Concatenate[Any, P], Any], settle: Callable[[Any], T]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def derived(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return settle(method(self._inner, *args, **kwargs))

    return derived


def _iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            yield finish(items.__anext__())
    except StopAsyncIteration:
        return
    finally:
        finish(items.aclose())
