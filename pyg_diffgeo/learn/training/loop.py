"""The training loop of every fit, on one process or several.

It has a linear warm-up and decay of the learning rate, a running average of the weights, early
stopping on a validation loss, and checkpoints.
"""

import copy
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo._ranks import rank_and_world
from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.learn.model.cometric import runs_in_threads
from pyg_diffgeo.learn.objectives import Objective
from pyg_diffgeo.learn.training._muon import Muon
from pyg_diffgeo.learn.training.checkpoints import Checkpoints
from pyg_diffgeo.series.pairs import Steps

_ROUNDS = 25  # validations and checkpoints in a full training
_ROUND_STEPS = 50  # at least, so that validation takes a small share of the time
_PATIENCE = 6  # rounds without a better validation loss before training stops
_WARM_UP_STEPS = 50
_MOST_WARM_UP_SHARE = 1 / 8  # of the steps, in a short training
_WEIGHT_DECAY = 0.02
_MOST_GRADIENT_NORM = 1.0
# Early on, the running average gives the newest weights the share 5 / (step + 4).
_EARLY_AVERAGING = 5
# A validation loss is compared with the best so far, in units of 1 + |best|.
_SPIKE = 0.5  # this far above it, training goes back to the best weights
_DIVERGENCE = 1e4  # this far above it, training has diverged


@dataclass(frozen=True)
class Schedule:
    """The options of one training.

    Attributes:
        steps: the most optimiser steps to take.
        learning_rate: the peak learning rate.
        seed: fixes the batches.
        device: where to train.
        checkpoint: the folder for checkpoints, or None.
        progress: show progress on standard error.
        validated: stop early and keep the best weights. Otherwise all steps are taken, and the
            last weights kept.
    """

    steps: int
    learning_rate: float
    seed: int
    device: torch.device
    checkpoint: Path | None
    progress: bool
    validated: bool = True

    @property
    def round_steps(self) -> int:
        """The number of steps between validations."""
        rounds = min(_ROUNDS, math.ceil(self.steps / _ROUND_STEPS))
        return math.ceil(self.steps / rounds)

    def rate_at(self, step: int) -> float:
        """Return the learning rate at a step, counted from 0: a linear rise, then a linear fall."""
        warm_up_steps = min(_WARM_UP_STEPS, self.steps * _MOST_WARM_UP_SHARE)
        rise = min((step + 1) / warm_up_steps, 1)
        return self.learning_rate * rise * (1 - step / self.steps)


class _Task(nn.Module):
    """Trains a model, and validates a running average of its weights, which is what is kept.

    A batch depends only on the seed, the step and the rank, so a resumed run repeats exactly.
    """

    def __init__(
        self,
        model: LearnedCometric,
        sources: Sequence[Objective],
        schedule: Schedule,
        advance: Callable[..., None],
    ) -> None:
        super().__init__()
        self.model = model.train()
        self.average = copy.deepcopy(model).eval().requires_grad_(False)
        self.sources = sources
        self.schedule = schedule
        self.advance = advance  # moves the progress bar
        self.history: list[list[float]] = []  # [step, validation loss] for each round
        self.taken = 0  # steps, with those before a resumption
        self.rank, self.world = rank_and_world()
        self.fabric: Any = None
        layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        self.weights: list[Tensor] = [w for w in model.parameters() if w.requires_grad]
        self.optimizer = Muon(self.weights, {layer.weight for layer in layers}, _WEIGHT_DECAY)
        self.store = None if schedule.checkpoint is None else Checkpoints(schedule.checkpoint)
        self.file = None if self.store is None else self.store.path()
        self.best: dict[str, Tensor] = {}  # the averaged weights with the least validation loss
        data = [source.identity for source in sources]
        shapes = [list(weight.shape) for weight in model.parameters()]
        self.identity = repr((schedule.steps, schedule.learning_rate, schedule.seed, data, shapes))

    @property
    def threaded(self) -> bool:
        return runs_in_threads(self.model) and self.world == 1

    def forward(self, source: Objective, batch: Any) -> Tensor:
        return source.loss(self.model, batch).mean()

    def run(self, stopped: Callable[[], bool]) -> None:
        """Train until the last step, until validation stalls, or until ``stopped()`` is true."""
        loss: Any = self.to(self.schedule.device)
        if self.world > 1:
            self.fabric = _fabric(self.schedule.device, self.world)
            loss = self.fabric.setup_module(self)
        if self.model.info.get("pretrained") and not self.history:
            self._validate()  # tuning must end no worse than it starts
        while self.taken < self.schedule.steps and not self.stalled() and not stopped():
            self.step(loss)

    @torch.enable_grad()
    def _differentiate(self, loss: Callable[..., Tensor]) -> None:
        """Draw the next batch, from the sources in turn, and set the weights' gradients."""
        source = self.sources[self.taken % len(self.sources)]
        rng = np.random.default_rng([self.schedule.seed, self.taken, self.rank])
        batch = source.batch(self.taken, rng, self.world)
        if self.threaded and isinstance(batch, Steps):
            self._differentiate_in_threads(loss, source, batch)
        elif self.fabric:
            self.fabric.backward(loss(source, batch))
        else:
            loss(source, batch).backward()

    def _differentiate_in_threads(
        self, loss: Callable[..., Tensor], source: Objective, batch: Steps
    ) -> None:
        """Give each half of the batch to a thread, and sum the two gradients."""

        @torch.enable_grad()
        def gradients(half: Steps) -> Sequence[Tensor]:
            value = loss(source, half) * (len(half.at) / len(batch.at))
            return torch.autograd.grad(value, self.weights, allow_unused=True)

        for weight, *grads in zip(
            self.weights, *parallel_map(gradients, batch.halves()), strict=True
        ):
            weight.grad = None if grads[0] is None else sum(grads[1:], grads[0])

    def step(self, loss: Callable[..., Tensor]) -> None:
        """Take one optimiser step. At the end of a round, also validate and save a checkpoint."""
        self._differentiate(loss)
        nn.utils.clip_grad_norm_(self.weights, _MOST_GRADIENT_NORM, foreach=True)
        self.optimizer.step(self.schedule.rate_at(self.taken))
        for weight in self.weights:
            weight.grad = None
        self.taken += 1
        self._update_average()
        self.advance()
        if self.taken % self.schedule.round_steps == 0 or self.taken == self.schedule.steps:
            self._validate()
            self.save()

    @torch.no_grad()
    def _update_average(self) -> None:
        """Move the running average towards the weights. It spans about 1/50 of the training."""
        steady_share = 2 * _ROUNDS / self.schedule.steps
        early_share = _EARLY_AVERAGING / (self.taken + _EARLY_AVERAGING - 1)
        share = min(max(steady_share, early_share), 1.0)
        for mean, weight in zip(self.average.parameters(), self.model.parameters(), strict=True):
            mean.lerp_(weight, share)
        for copied, buffer in zip(self.average.buffers(), self.model.buffers(), strict=True):
            copied.copy_(buffer)

    @torch.no_grad()
    def _validation_loss(self, source: Objective) -> float:
        map_batches = parallel_map if self.threaded else map
        losses = map_batches(lambda batch: source.loss(self.average, batch), source.held_out())
        return float(torch.cat(list(losses)).mean())

    def _validate(self) -> None:
        """Record the validation loss, and keep the weights if they are the best so far."""
        loss = float(np.mean([self._validation_loss(source) for source in self.sources]))
        if self.fabric:
            loss = self.fabric.broadcast(loss)
        best_loss = min((earlier for _, earlier in self.history), default=math.inf)
        scale = 1 + abs(best_loss)
        if not loss < best_loss + _DIVERGENCE * scale:  # NaN fails this test too
            raise ConvergenceError("the validation loss blew up")
        if loss < best_loss or not self.schedule.validated:
            self.best = copy.deepcopy(self.average.state_dict())
        elif loss > best_loss + _SPIKE * scale:
            self._restore_best()
        self.history.append([self.taken, loss])
        self.advance(0, f"validation loss {loss:.4f}")

    def _restore_best(self) -> None:
        """Undo a spike of the loss. Left alone, a run needs most of its steps to recover."""
        for network in (self.model, self.average):
            network.load_state_dict(self.best)
        self.optimizer.state = [{} for _ in self.weights]

    def stalled(self) -> bool:
        """Tell whether the validation loss has not improved for ``_PATIENCE`` rounds."""
        # The loss at step 0 is left out, since tuning first gets worse.
        losses = [loss for step, loss in self.history if step > 0]
        if not self.schedule.validated or not losses:
            return False
        rounds_since_best = len(losses) - 1 - int(np.argmin(losses))
        return rounds_since_best >= _PATIENCE

    def save(self) -> None:
        if self.store and self.file and self.taken and self.rank == 0:
            state = {
                "state_dict": self.state_dict(),
                "optimizer": self.optimizer.state,
                "global_step": self.taken,
                "task": {"identity": self.identity, "history": self.history, "best": self.best},
            }
            self.store.save(state, self.file)

    def resume(self) -> None:
        """Continue from the checkpoint, if there is one."""
        state = None if self.store is None else self.store.load(self.identity)
        if not state:
            return
        self.load_state_dict(state["state_dict"])
        self.taken = state["global_step"]
        self.optimizer.state = state.get("optimizer", self.optimizer.state)
        self.history = state["task"]["history"]
        self.best = state["task"]["best"]
        self.advance(self.taken, "resumed")


def _fabric(device: torch.device, world: int) -> Any:
    """Start Lightning's distributed data-parallel training, under ``torchrun``.

    The environment is named explicitly, so that Lightning takes nothing from a job scheduler.
    """
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import TorchElasticEnvironment
    from lightning.fabric.strategies import DDPStrategy

    local_world = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    fabric = Fabric(
        accelerator=device.type,
        strategy=DDPStrategy(find_unused_parameters=True),
        devices=local_world,
        num_nodes=world // local_world,
        plugins=[TorchElasticEnvironment()],
    )
    fabric.launch()
    return fabric


@contextmanager
def _postponed_sigterm(task: _Task) -> Iterator[Callable[[], bool]]:
    """Hold SIGTERM back until the current step ends, save a checkpoint, and pass the signal on.

    It yields a function that tells whether the signal has come.
    """
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield lambda: False
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield lambda: bool(received)
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
    if received:
        task.save()
        has_checkpoint = task.file and task.taken
        note = f"its checkpoint is {task.file}" if has_checkpoint else "it has no checkpoint"
        print(f"Training was stopped at step {task.taken}; {note}.", file=sys.stderr, flush=True)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM)


def train(model: LearnedCometric, sources: Sequence[Objective], schedule: Schedule) -> None:
    """Fit ``model`` in place, leave it with its best weights, and note the history in its info."""
    rank, _ = rank_and_world()
    progress = progress_bar("Training", schedule.steps, schedule.progress and rank == 0)
    with progress as advance, torch.inference_mode(False):
        task = _Task(model, sources, schedule, advance)
        task.resume()
        try:
            with _postponed_sigterm(task) as stopped:
                task.run(stopped)
        except ConvergenceError as error:
            raise _diverged(task, error) from None
    model.load_state_dict(task.best)
    model.eval()
    model.info |= {
        "seed": schedule.seed,
        "steps": task.taken,
        "stopped_early": task.taken < schedule.steps,
        "training_samples": sum(source.sizes[0] for source in sources),
        "validation_samples": sum(source.sizes[1] for source in sources),
        "validation_loss": task.history,
    }


def _diverged(task: _Task, cause: ConvergenceError) -> ConvergenceError:
    """Rescue the best weights so far, and build an error that says where they are."""
    best_note = ""
    reason = str(cause).split(".")[0]
    if task.best:
        task.model.load_state_dict(task.best)
        best_note = " The best weights so far are in this error's `model`."
        if task.schedule.checkpoint is not None and task.rank == 0:
            task.model.save(task.schedule.checkpoint / "best", overwrite=True)
            best_note = f" The best model so far is in {task.schedule.checkpoint / 'best'}."
    error = ConvergenceError(
        f"Training diverged at step {task.taken}: {reason}. Lower learning_rate, or look for "
        f"frames far from all others.{best_note}"
    )
    error.model = task.model.eval() if task.best else None
    return error
