"""The one training loop, on Lightning: one process or several, with checkpoints."""

import copy
import logging
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.errors import ConvergenceError, FormatError, InputError
from pyg_diffgeo.learn._muon import Muon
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
        self.best: dict[str, Tensor] = {}
        data = [source.identity for source in sources]
        shapes = [list(weight.shape) for weight in model.parameters()]
        self.identity = repr((schedule.steps, schedule.learning_rate, schedule.seed, data, shapes))

    def training_step(self, _: Tensor) -> Tensor:
        source: Any = self.sources[self.global_step % len(self.sources)]
        rng = np.random.default_rng([self.schedule.seed, self.global_step, self.global_rank])
        batch = source.batch(self.global_step, rng, self.trainer.world_size)
        return source.loss(self.model, batch).mean()

    def on_train_batch_end(self, *_: Any) -> None:
        share = max(2 * _ROUNDS / self.schedule.steps, 5 / (self.global_step + 4))
        with torch.no_grad():
            for mean, weight in zip(
                self.average.parameters(), self.model.parameters(), strict=True
            ):
                mean.lerp_(weight, min(share, 1.0))
            for kept, buffer in zip(self.average.buffers(), self.model.buffers(), strict=True):
                kept.copy_(buffer)
        self.advance()

    @torch.no_grad()
    def _validation_loss(self, source: Any) -> float:
        return float(torch.cat([source.loss(self.average, x) for x in source.held_out()]).mean())

    def on_train_start(self) -> None:
        """Tuning must end no worse than it starts."""
        if self.model.info.get("pretrained") and not self.history:
            self.on_train_epoch_end()

    def on_train_epoch_end(self) -> None:
        loss = self.trainer.strategy.broadcast(
            float(np.mean([self._validation_loss(s) for s in self.sources]))
        )
        least = min((earlier for _, earlier in self.history), default=math.inf)
        if not loss < least + _BLOWN_UP * (1 + abs(least)):
            raise ConvergenceError("the validation loss blew up")
        if loss < least or not self.schedule.validated:
            self.best = copy.deepcopy(self.average.state_dict())
        self.history.append([self.global_step, loss])
        self.advance(0, f"validation loss {loss:.4f}")
        self.trainer.should_stop = self._stalled()

    def _stalled(self) -> bool:
        losses = [loss for step, loss in self.history if step] or [0.0]  # tuning first gets worse
        return self.schedule.validated and len(losses) - 1 - int(np.argmin(losses)) >= _PATIENCE

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["task"] = {"identity": self.identity, "history": self.history, "best": self.best}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.best = checkpoint["task"]["history"], checkpoint["task"]["best"]
        self.trainer.should_stop = self._stalled()
        self.advance(checkpoint["global_step"], "resumed")

    def configure_optimizers(self) -> Any:
        matrices = {m.weight for m in self.model.modules() if isinstance(m, nn.Linear | nn.Conv2d)}
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        first, rest = ([w for w in weights if (w in matrices) == kind] for kind in (True, False))
        optimizer = Muon(first, rest, self.schedule.learning_rate, _WEIGHT_DECAY)
        steps = self.schedule.steps
        decay = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / min(_WARM_UP, steps), 1) * (1 - step / steps)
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


def _trainer(schedule: Schedule) -> lightning.Trainer:
    device, callbacks = schedule.device, []
    world, local = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    layout: dict[str, Any] = {"devices": 1 if device.index is None else [device.index]}
    if world > 1:  # started by torchrun
        strategy = "ddp_find_unused_parameters_true"
        layout = {"devices": local, "num_nodes": world // local, "strategy": strategy}
    if schedule.checkpoint is not None:
        saver = lightning.pytorch.callbacks.ModelCheckpoint
        options: Any = {"save_on_train_epoch_end": True, "enable_version_counter": False}
        callbacks = [saver(schedule.checkpoint, "last", **options)]
    return lightning.Trainer(
        accelerator=device.type,
        max_epochs=-1,
        max_steps=schedule.steps,
        callbacks=[*callbacks],
        gradient_clip_val=1.0,
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=bool(callbacks),
        enable_model_summary=False,
        enable_progress_bar=False,
        **layout,
    )


def _last_checkpoint(task: _Task) -> Path | None:
    folder = task.schedule.checkpoint
    if folder is None or not (folder / "last.ckpt").exists():
        return None
    try:
        identity = torch.load(folder / "last.ckpt", "cpu", weights_only=True)["task"]["identity"]
    except Exception as error:  # the reader raises many kinds
        raise FormatError(
            f"The checkpoint in {folder} is damaged. Delete it to start again."
        ) from error
    if identity != task.identity:
        raise InputError(
            f"{folder} holds an unfinished training with other data or options. Repeat that "
            "command to finish it, or delete the folder to start again."
        )
    return folder / "last.ckpt"


def train(model: LearnedCometric, sources: Sequence[Source | Clouds], schedule: Schedule) -> None:
    """Fit ``model`` in place, leave it with its best weights, and note the history in its info."""
    show = schedule.progress and os.environ.get("RANK", "0") == "0"
    with _quiet_lightning(), progress_bar("Training", schedule.steps, show) as advance:
        task, trainer = _Task(model, sources, schedule, advance), _trainer(schedule)
        loader: DataLoader[int] = DataLoader(range(schedule.round_steps))  # type: ignore[arg-type]
        try:
            trainer.fit(task, loader, ckpt_path=_last_checkpoint(task))
        except ConvergenceError as error:
            raise _diverged(task, error) from None
    model.load_state_dict(task.best)
    model.to(task.device if trainer.world_size > 1 else schedule.device).eval()
    model.info |= {
        "seed": schedule.seed,
        "steps": trainer.global_step,
        "stopped_early": trainer.global_step < schedule.steps,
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
        f"Training diverged at step {task.global_step}: {reason}. Lower learning_rate, or look for "
        f"frames far from all others.{kept}"
    )
    error.model = task.model.eval() if task.best else None
    return error
