"""The one training loop, on Lightning."""

import copy
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.learn import _losses
from pyg_diffgeo.learn._muon import Muon
from pyg_diffgeo.learn._objectives import LaggedPairs, spaced
from pyg_diffgeo.learn.model import LearnedCometric

_ROUNDS = 25  # validations in a full training
_PATIENCE = 5  # rounds without a better validation loss before training stops
_VALIDATION_BATCHES = 24
_WARM_UP = 50  # steps
_WEIGHT_DECAY = 0.02


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train."""

    steps: int
    batch_size: int
    learning_rate: float
    seed: int

    @property
    def round_steps(self) -> int:
        return math.ceil(self.steps / _ROUNDS)


class _Batches(Dataset[tuple[Tensor, Tensor]]):
    """Batch number i as (where, δ), from the samples that ``choose(i)`` names."""

    def __init__(
        self, objective: LaggedPairs, count: int, choose: Callable[[int], np.ndarray]
    ) -> None:
        self.objective, self.count, self.choose = objective, count, choose

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> tuple[Tensor, Tensor]:
        steps = self.objective.steps(self.choose(number))
        return steps.at, steps.delta


class _Task(lightning.LightningModule):
    """Trains a model, and validates a running average of its weights, which is what is kept."""

    def __init__(
        self,
        model: LearnedCometric,
        schedule: Schedule,
        fourth_moment: float,
        advance: Callable[..., None],
    ) -> None:
        super().__init__()
        self.model, self.average = model.train(), copy.deepcopy(model).requires_grad_(False)
        self.schedule, self.fourth_moment, self.advance = schedule, fourth_moment, advance
        self.history: list[tuple[int, float]] = []
        self.best: dict[str, Tensor] = {}
        self._losses: list[Tensor] = []

    def _loss(self, model: LearnedCometric, batch: tuple[Tensor, Tensor]) -> Tensor:
        gamma = model.unscaled(batch[0])
        if not bool(gamma.factor.detach().square().sum().isfinite()):
            raise ConvergenceError(
                f"Training diverged at step {self.global_step}. Lower learning_rate, or look for "
                "frames far from all others."
            )
        delta = (batch[1] / model.rate.sqrt()).to(gamma.factor)
        return _losses.combined(gamma, delta, self.fourth_moment)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return self._loss(self.model, batch).mean()

    def on_train_batch_end(self, *_: Any) -> None:
        share = max(2 / self.schedule.round_steps, 5 / (self.global_step + 4))
        with torch.no_grad():
            for mean, weight in zip(
                self.average.parameters(), self.model.parameters(), strict=True
            ):
                mean.lerp_(weight, min(share, 1.0))
        self.advance()

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self._losses.append(self._loss(self.average, batch))

    def on_validation_epoch_end(self) -> None:
        loss = float(torch.cat(self._losses).mean())
        self._losses.clear()
        if all(loss < earlier for _, earlier in self.history):
            self.best = copy.deepcopy(self.average.state_dict())
        self.history.append((self.global_step, loss))
        self.log("validation_loss", loss)
        self.advance(0, f"validation loss {loss:.4f}")

    def configure_optimizers(self) -> Any:
        matrices = {m.weight for m in self.model.modules() if isinstance(m, nn.Linear)}
        weights = list(self.model.parameters())
        optimizer = Muon(
            [weight for weight in weights if weight in matrices],
            [weight for weight in weights if weight not in matrices],
            self.schedule.learning_rate,
            _WEIGHT_DECAY,
        )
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


def train(
    model: LearnedCometric,
    training: LaggedPairs,
    validation: LaggedPairs,
    schedule: Schedule,
    fourth_moment: float,
    device: torch.device,
    progress: bool,
) -> None:
    """Fit ``model`` in place, leave it with its best weights, and note the history in its info."""
    size = schedule.batch_size
    steps = schedule.steps
    held = spaced(len(validation), _VALIDATION_BATCHES * size)

    def draw(number: int) -> np.ndarray:
        return np.random.default_rng([schedule.seed, number]).integers(len(training), size=size)

    rounds = math.ceil(steps / schedule.round_steps)
    batches = (
        _Batches(training, steps, draw),
        _Batches(
            validation, math.ceil(len(held) / size), lambda i: held[i * size : (i + 1) * size]
        ),
    )
    with _quiet_lightning(), progress_bar("Training", steps, progress) as advance:
        task = _Task(model, schedule, fourth_moment, advance)
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            max_epochs=1,
            val_check_interval=steps // rounds,
            callbacks=[
                lightning.pytorch.callbacks.EarlyStopping("validation_loss", patience=_PATIENCE)
            ],
            gradient_clip_val=1.0,
            num_sanity_val_steps=0,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        trainer.fit(task, *(DataLoader(part, batch_size=None) for part in batches))
    model.load_state_dict(task.best)
    model.to(device).eval()
    model.info |= {
        "seed": schedule.seed,
        "steps": trainer.global_step,
        "stopped_early": trainer.global_step < steps,
        "training_pairs": len(training),
        "validation_pairs": len(validation),
        "validation_loss": [list(entry) for entry in task.history],
    }
