"""Progress through many groups."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

ProgressHook = bool | Callable[[int, int], object]
"""True draws a bar on standard error. A function is told how many steps are done, of how many."""


def tracked(steps: Sequence[T], progress: ProgressHook, doing: str) -> Iterator[T]:
    if progress is True:
        from rich.console import Console
        from rich.progress import track

        yield from track(steps, doing, console=Console(stderr=True), transient=True)
        return
    for done, step in enumerate(steps, 1):
        yield step
        if progress:
            progress(done, len(steps))
