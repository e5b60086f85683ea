import numpy as np
from numpy.typing import NDArray

flag_bits: dict[str, int]

class Storage:
    def __init__(
        self,
        capacity: int,
        observation: list[tuple[int, int, int]],
        other_bytes: list[int],
        num_envs: int,
        n_step: int,
        discount: float | None,
        resets_take_a_step: bool,
        resets_announced: bool | None,
        priority: tuple[float, float] | None,
        random: list[int],
        /,
    ) -> None: ...
    def handle(self) -> int: ...
    def nbytes(self) -> int: ...
    def next_id(self) -> int: ...
    def mark_reset(self, mask: list[bool], /) -> None:
        """`mask` must have an entry for each environment."""

    def add_interruptibly(self, steps: object, /) -> None: ...
    def sample_interruptibly(self, batch: object, /) -> None: ...

    # Inside `with storage:` other threads' writes wait, and only there are the views valid.
    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...
    def row_views(self) -> list[NDArray[np.uint8]]:
        """The bytes in each filled slot: of the flags, of the reward, then of each column."""

    def frame_views(self, store: int, /) -> list[NDArray[np.uint8]]: ...
    def priority_view(self) -> NDArray[np.float64]: ...
    def total_priority(self) -> float: ...
    def cursor(self) -> tuple[list[int], int, float, list[tuple[int, int]], list[int], int]: ...
    def reopen(
        self,
        random: list[int],
        next_id: int,
        max_priority: float,
        frame_ranges: list[tuple[int, int]],
        excess_gaps: list[int],
        paid_resets: int,
        /,
    ) -> None: ...
    def verify(self) -> None: ...
