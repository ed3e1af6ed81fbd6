"""The rank of this process in distributed training."""

import os

_TORCHRUN_VARIABLES = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"}


def rank_and_world() -> tuple[int, int]:
    """This process's rank and the number of processes under ``torchrun``; otherwise ``(0, 1)``.

    The variables of a job scheduler are ignored.
    """
    if _TORCHRUN_VARIABLES.issubset(os.environ):
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1
