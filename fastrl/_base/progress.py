"""The bar behind `progress=True`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress_bar(
    show: bool, unit: str, total: int | None = None
) -> Iterator[Callable[..., None] | None]:
    """Yield `report(done, **figures)`, which moves a bar on stderr, or None if not `show`."""
    if not show:
        yield None
        return

    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit, unit_scale=total is not None) as bar:

        def report(done: int, **figures: Any) -> None:
            bar.set_postfix(figures, refresh=False)
            bar.update(done - bar.n)

        yield report
