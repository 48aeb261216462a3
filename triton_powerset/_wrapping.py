"""`functools.wraps` for functions that users may compile."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def wrapper_of(function: Function) -> Callable[[Callable[..., Any]], Function]:
    """A compiler limits its variants of each code object, so wrappers must not share one."""

    def decorate(wrapper: Callable[..., Any]) -> Function:
        wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
        return cast(Function, functools.update_wrapper(wrapper, function))

    return decorate
