"""This process's place under ``torchrun``. A scheduler's variables are ignored."""

import os


def rank_and_world() -> tuple[int, int]:
    launched = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ)
    return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if launched else (0, 1)
