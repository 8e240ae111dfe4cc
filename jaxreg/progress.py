"""Progress bars for the loops that run on the host."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_wanted = ContextVar("wanted", default=False)


@contextlib.contextmanager
def shown(wanted: bool) -> Iterator[None]:
    """Within this, the outermost loop of more than one item draws a bar if `wanted`."""
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


@contextlib.contextmanager
def bar(total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """A function to call with the number of items that have just been finished."""
    if (total is not None and total < 2) or not _wanted.get():
        yield lambda _: None
        return
    from tqdm.auto import tqdm  # slow to import

    with tqdm(total=total, unit=unit) as meter, shown(False):
        yield meter.update
