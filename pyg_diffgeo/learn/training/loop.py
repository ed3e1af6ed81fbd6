"""The one training loop: one process or several, with checkpoints."""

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
from pyg_diffgeo._threads import each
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
_WARM_UP = 50  # steps
_WEIGHT_DECAY = 0.02
_SETBACK = 0.5  # a validation loss that is this share above the best is a spike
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
        self.model, self.average = model.train(), copy.deepcopy(model).eval().requires_grad_(False)
        self.sources, self.schedule, self.advance = sources, schedule, advance
        self.history: list[list[float]] = []
        self.taken = 0  # steps, with those before a resumption
        self.rank, self.world = rank_and_world()
        self.fabric: Any = None
        matrices = {m.weight for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d)}
        self.weights: list[Tensor] = [w for w in model.parameters() if w.requires_grad]
        self.optimizer = Muon(self.weights, matrices, _WEIGHT_DECAY)
        self.store = None if schedule.checkpoint is None else Checkpoints(schedule.checkpoint)
        self.file = self.store and self.store.path()
        self.best: dict[str, Tensor] = {}
        data = [source.identity for source in sources]
        shapes = [list(weight.shape) for weight in model.parameters()]
        self.identity = repr((schedule.steps, schedule.learning_rate, schedule.seed, data, shapes))

    @property
    def threaded(self) -> bool:
        return runs_in_threads(self.model) and self.world == 1

    def forward(self, source: Objective, batch: Any) -> Tensor:
        return source.loss(self.model, batch).mean()

    def run(self, stopped: Callable[[], bool]) -> None:
        """Until the last step, a stall, or a signal."""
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
        source = self.sources[self.taken % len(self.sources)]
        rng = np.random.default_rng([self.schedule.seed, self.taken, self.rank])
        batch = source.batch(self.taken, rng, self.world)
        if not (self.threaded and isinstance(batch, Steps)):
            (self.fabric.backward if self.fabric else Tensor.backward)(loss(source, batch))
            return

        @torch.enable_grad()
        def gradients(part: Steps) -> Sequence[Tensor]:
            value = loss(source, part) * (len(part.at) / len(batch.at))
            return torch.autograd.grad(value, self.weights, allow_unused=True)

        for weight, *grads in zip(self.weights, *each(gradients, batch.halves()), strict=True):
            weight.grad = None if grads[0] is None else sum(grads[1:], grads[0])

    def step(self, loss: Callable[..., Tensor]) -> None:
        self._differentiate(loss)
        nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        steps = self.schedule.steps
        rising = min((self.taken + 1) / min(_WARM_UP, steps / 8), 1)
        self.optimizer.step(self.schedule.learning_rate * rising * (1 - self.taken / steps))
        for weight in self.weights:
            weight.grad = None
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
    def _validation_loss(self, source: Objective) -> float:
        share = each if self.threaded else map
        losses = share(lambda x: source.loss(self.average, x), source.held_out())
        return float(torch.cat([*losses]).mean())

    def _validate(self) -> None:
        loss = float(np.mean([self._validation_loss(s) for s in self.sources]))
        loss = self.fabric.broadcast(loss) if self.fabric else loss
        least = min((earlier for _, earlier in self.history), default=math.inf)
        if not loss < least + _BLOWN_UP * (1 + abs(least)):
            raise ConvergenceError("the validation loss blew up")
        if loss < least or not self.schedule.validated:
            self.best = copy.deepcopy(self.average.state_dict())
        elif loss > least + _SETBACK * (1 + abs(least)):
            self._go_back()
        self.history.append([self.taken, loss])
        self.advance(0, f"validation loss {loss:.4f}")

    def _go_back(self) -> None:
        """To the best weights. Left alone, a run needs most of its steps to recover."""
        for network in (self.model, self.average):
            network.load_state_dict(self.best)
        self.optimizer.state = [{} for _ in self.weights]

    def stalled(self) -> bool:
        losses = [loss for step, loss in self.history if step] or [0.0]  # tuning first gets worse
        return self.schedule.validated and len(losses) - 1 - int(np.argmin(losses)) >= _PATIENCE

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
        if state := self.store and self.store.load(self.identity):
            self.load_state_dict(state["state_dict"])
            self.taken = state["global_step"]
            self.optimizer.state = state.get("optimizer", self.optimizer.state)
            self.history, self.best = state["task"]["history"], state["task"]["best"]
            self.advance(self.taken, "resumed")


def _fabric(device: torch.device, world: int) -> Any:
    """Lightning's DDP. Told where it runs, it takes nothing from a scheduler."""
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import TorchElasticEnvironment
    from lightning.fabric.strategies import DDPStrategy

    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    strategy, place = DDPStrategy(find_unused_parameters=True), TorchElasticEnvironment()
    fabric = Fabric(
        accelerator=device.type,
        strategy=strategy,
        devices=local,
        num_nodes=world // local,
        plugins=[place],
    )
    fabric.launch()
    return fabric


@contextmanager
def _postponed_sigterm(task: _Task) -> Iterator[Callable[[], bool]]:
    """Let the step end, save it, and pass the signal on. Gives a test of whether one has come."""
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
        kept = (
            f"its checkpoint is {task.file}" if task.file and task.taken else "it has no checkpoint"
        )
        print(f"Training was stopped at step {task.taken}; {kept}.", file=sys.stderr, flush=True)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM)


def train(model: LearnedCometric, sources: Sequence[Objective], schedule: Schedule) -> None:
    """Fit ``model`` in place, leave it with its best weights, and note the history in its info."""
    shown = schedule.progress and not rank_and_world()[0]
    with progress_bar("Training", schedule.steps, shown) as advance, torch.inference_mode(False):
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
    kept, reason = "", str(cause).split(".")[0]
    if task.best:
        task.model.load_state_dict(task.best)
        kept = " The best weights so far are in this error's `model`."
        if task.schedule.checkpoint is not None and task.rank == 0:
            task.model.save(task.schedule.checkpoint / "best", overwrite=True)
            kept = f" The best model so far is in {task.schedule.checkpoint / 'best'}."
    error = ConvergenceError(
        f"Training diverged at step {task.taken}: {reason}. Lower learning_rate, or look for "
        f"frames far from all others.{kept}"
    )
    error.model = task.model.eval() if task.best else None
    return error
