"""Changes the arguments of a library's function, however its callers pass them."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable

from . import say_left_alone


def adjust_arguments(
    owner: Any, name: str, subject: str, adjust: Callable[[dict[str, Any]], dict[str, Any]]
) -> None:
    """`adjust` gets the arguments that were given, by name, and returns those to replace."""
    original = getattr(owner, name)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def adjusted(*args: Any, **kwargs: Any) -> Any:
        try:
            call = signature.bind(*args, **kwargs)
            call.arguments.update(adjust(dict(call.arguments)))
            args, kwargs = call.args, call.kwargs
        except Exception as error:
            say_left_alone(subject, error)
        return original(*args, **kwargs)

    setattr(owner, name, adjusted)
