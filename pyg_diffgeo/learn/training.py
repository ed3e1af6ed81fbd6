"""The one training loop, on Lightning: one process or several, with checkpoints."""

import copy
import logging
import math
import os
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor, nn
from torch.utils.data import DataLoader

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo._ranks import rank_and_world
from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.learn._muon import Muon
from pyg_diffgeo.learn.checkpoints import Checkpoints
from pyg_diffgeo.learn.clouds import Clouds
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.learn.source import Source

_ROUNDS = 25  # validations and checkpoints in a full training
_ROUND_STEPS = 50  # at least, so that validation takes a small share of the time
_PATIENCE = 6  # rounds without a better validation loss before training stops
_WARM_UP = 50  # steps
_WEIGHT_DECAY = 0.02
_BLOWN_UP = 1e4  # a validation loss this many times the best is divergence


@dataclass(frozen=True)
class Schedule:
    """How long, how fast and where to train."""

    steps: int
    learning_rate: float
    seed: int
    device: torch.device
    checkpoint: Path | None
    progress: bool
    validated: bool = True  # or all steps are taken, and the last weights kept

    @property
    def round_steps(self) -> int:
        return math.ceil(self.steps / min(_ROUNDS, math.ceil(self.steps / _ROUND_STEPS)))


class _Task(lightning.LightningModule):
    """Trains a model, and validates a running average of its weights, which is what is kept.

    A batch depends only on the seed, the step and the rank, so a resumed run repeats exactly.
    """

    def __init__(
        self,
        model: LearnedCometric,
        sources: Sequence[Source | Clouds],
        schedule: Schedule,
        advance: Callable[..., None],
    ) -> None:
        super().__init__()
        self.model, self.average = model.train(), copy.deepcopy(model).eval().requires_grad_(False)
        self.sources, self.schedule, self.advance = sources, schedule, advance
        self.history: list[list[float]] = []
        self.taken, self.saved_optimizer = 0, None  # steps, with those before a resumption
        self.store = None if schedule.checkpoint is None else Checkpoints(schedule.checkpoint)
        self.file = self.store and self.store.path()
        self.best: dict[str, Tensor] = {}
        data = [source.identity for source in sources]
        shapes = [list(weight.shape) for weight in model.parameters()]
        self.identity = repr((schedule.steps, schedule.learning_rate, schedule.seed, data, shapes))

    def training_step(self, _: Tensor) -> Tensor:
        source: Any = self.sources[self.taken % len(self.sources)]
        rng = np.random.default_rng([self.schedule.seed, self.taken, self.global_rank])
        batch = source.batch(self.taken, rng, self.trainer.world_size)
        return source.loss(self.model, batch).mean()

    def on_train_batch_end(self, *_: Any) -> None:
        self.taken += 1
        share = max(2 * _ROUNDS / self.schedule.steps, 5 / (self.taken + 4))
        with torch.no_grad():
            for mean, weight in zip(
                self.average.parameters(), self.model.parameters(), strict=True
            ):
                mean.lerp_(weight, min(share, 1.0))
            for kept, buffer in zip(self.average.buffers(), self.model.buffers(), strict=True):
                kept.copy_(buffer)
        self.advance()
        if self.taken % self.schedule.round_steps == 0 or self.taken == self.schedule.steps:
            self._validate()
            self.save()

    @torch.no_grad()
    def _validation_loss(self, source: Any) -> float:
        return float(torch.cat([source.loss(self.average, x) for x in source.held_out()]).mean())

    def on_train_start(self) -> None:
        """Tuning must end no worse than it starts."""
        if self.model.info.get("pretrained") and not self.history:
            self._validate()

    def _validate(self) -> None:
        loss = self.trainer.strategy.broadcast(
            float(np.mean([self._validation_loss(s) for s in self.sources]))
        )
        least = min((earlier for _, earlier in self.history), default=math.inf)
        if not loss < least + _BLOWN_UP * (1 + abs(least)):
            raise ConvergenceError("the validation loss blew up")
        if loss < least or not self.schedule.validated:
            self.best = copy.deepcopy(self.average.state_dict())
        self.history.append([self.taken, loss])
        self.advance(0, f"validation loss {loss:.4f}")
        self.trainer.should_stop = self.stalled()

    def stalled(self) -> bool:
        losses = [loss for step, loss in self.history if step] or [0.0]  # tuning first gets worse
        return self.schedule.validated and len(losses) - 1 - int(np.argmin(losses)) >= _PATIENCE

    def save(self) -> None:
        if self.store and self.file and self.taken and self.global_rank == 0:
            state = {
                "state_dict": self.state_dict(),
                "optimizer_states": [self.optimizer.state_dict()],
                "global_step": self.taken,
                "task": {"identity": self.identity, "history": self.history, "best": self.best},
            }
            self.store.save(state, self.file)

    def resume(self) -> None:
        if state := self.store and self.store.load(self.identity):
            self.load_state_dict(state["state_dict"])
            self.taken, self.saved_optimizer = state["global_step"], state["optimizer_states"][0]
            self.history, self.best = state["task"]["history"], state["task"]["best"]
            self.advance(self.taken, "resumed")

    def configure_optimizers(self) -> Any:
        matrices = {m.weight for m in self.model.modules() if isinstance(m, nn.Linear | nn.Conv2d)}
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        first, rest = ([w for w in weights if (w in matrices) == kind] for kind in (True, False))
        optimizer = Muon(first, rest, self.schedule.learning_rate, _WEIGHT_DECAY)
        if self.saved_optimizer is not None:
            optimizer.load_state_dict(self.saved_optimizer)
        self.optimizer, steps, done = optimizer, self.schedule.steps, self.taken
        decay = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda n: min((done + n + 1) / min(_WARM_UP, steps), 1) * (1 - (done + n) / steps),
        )
        return [optimizer], [{"scheduler": decay, "interval": "step"}]


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's advice on settings that the caller cannot change."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def _trainer(schedule: Schedule, empty: str) -> lightning.Trainer:
    """Told where it runs, and given an ``empty`` folder, it takes nothing from a scheduler."""
    device, world = schedule.device, rank_and_world()[1]
    layout: dict[str, Any] = {"devices": 1 if device.index is None else [device.index]}
    if world > 1:
        local, strategy = (
            int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
            "ddp_find_unused_parameters_true",
        )
        layout = {"devices": local, "num_nodes": world // local, "strategy": strategy}
    return lightning.Trainer(
        accelerator=device.type,
        plugins=[TorchElasticEnvironment() if world > 1 else LightningEnvironment()],
        default_root_dir=empty,
        max_epochs=1,
        gradient_clip_val=1.0,
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        **layout,
    )


@contextmanager
def _postponed_sigterm(task: _Task) -> Iterator[None]:
    """Let the step end, save it, and pass the signal on. Lightning would exit with status 0."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    previous = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield
    except SIGTERMException:
        received.append(signal.SIGTERM)
        task.save()
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
    if received:
        kept = (
            f"its checkpoint is {task.file}" if task.file and task.taken else "it has no checkpoint"
        )
        print(f"Training was stopped at step {task.taken}; {kept}.", file=sys.stderr, flush=True)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM)


def train(model: LearnedCometric, sources: Sequence[Source | Clouds], schedule: Schedule) -> None:
    """Fit ``model`` in place, leave it with its best weights, and note the history in its info."""
    rank, world = rank_and_world()
    with (
        _quiet_lightning(),
        progress_bar("Training", schedule.steps, schedule.progress and not rank) as advance,
    ):
        task = _Task(model, sources, schedule, advance)
        task.resume()
        if task.taken < schedule.steps and not task.stalled():
            loader: DataLoader[int] = DataLoader(range(task.taken, schedule.steps))  # type: ignore[arg-type]
            try:
                with _postponed_sigterm(task), tempfile.TemporaryDirectory() as empty:
                    _trainer(schedule, empty).fit(task, loader)
            except ConvergenceError as error:
                raise _diverged(task, error) from None
    model.load_state_dict(task.best)
    model.to(task.device if world > 1 else schedule.device).eval()
    model.info |= {
        "seed": schedule.seed,
        "steps": task.taken,
        "stopped_early": task.taken < schedule.steps,
        "training_samples": sum(source.sizes[0] for source in sources),
        "validation_samples": sum(source.sizes[1] for source in sources),
        "validation_loss": task.history,
    }


def _diverged(task: _Task, cause: ConvergenceError) -> ConvergenceError:
    kept, reason = "", str(cause).split(".")[0]
    if task.best:
        task.model.load_state_dict(task.best)
        kept = " The best weights so far are in this error's `model`."
        if task.schedule.checkpoint is not None and task.global_rank == 0:
            task.model.save(task.schedule.checkpoint / "best", overwrite=True)
            kept = f" The best model so far is in {task.schedule.checkpoint / 'best'}."
    error = ConvergenceError(
        f"Training diverged at step {task.taken}: {reason}. Lower learning_rate, or look for "
        f"frames far from all others.{kept}"
    )
    error.model = task.model.eval() if task.best else None
    return error
