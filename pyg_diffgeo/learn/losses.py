"""The losses of Riemannian metric matching (RMM) and intrinsic geometry matching (IGM).

They are modules for use in any training loop. Neither forms a D×D matrix.
"""

import torch
from torch import Tensor, nn

from pyg_diffgeo._inputs import as_batch
from pyg_diffgeo._options import as_positive, check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.learn import mismatch
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.structure.rigid import internal_increment, superpose_graphs


class _MatchingLoss(nn.Module):
    """Matches Γ at one end of a step to the outer product of that step, over 2t."""

    def __init__(self, kind: str = "frobenius", damping: float = mismatch.DAMPING) -> None:
        super().__init__()
        check_choice(kind, "kind", ("frobenius", "likelihood"))
        self.kind = kind
        self.damping = as_positive(damping, "damping", zero=True)

    def extra_repr(self) -> str:
        return f"kind={self.kind!r}, damping={self.damping}"

    def _match(
        self,
        gamma: Cometric | Tensor,
        at: Tensor,
        other: Tensor,
        t: float | Tensor,
        mean: Tensor | None,
    ) -> Tensor:
        gamma = gamma if isinstance(gamma, Cometric) else Cometric(gamma)
        time = torch.as_tensor(t, dtype=at.dtype, device=at.device).reshape(-1, 1)
        if at.shape != other.shape or len(time) not in (1, len(at)) or not bool((time > 0).all()):
            raise InputError(
                f"x and y must have one shape and t be positive, one number or one per row; they "
                f"have shapes {list(at.shape)}, {list(other.shape)} and {list(time.shape[:1])}."
            )
        start = at if mean is None else mean
        delta = (other.flatten(1) - start.flatten(1)) / (2 * time).sqrt()
        step = delta if mean is None else delta.detach()  # or the mean would move to suit Γ
        if self.kind == "frobenius":
            loss = mismatch.frobenius(gamma, step)
        else:
            loss = gamma.gaussian_nll(step, self.damping)
        if mean is not None:
            loss = loss + delta.square().sum(1)
        return loss.mean()


class RMMLoss(_MatchingLoss):
    r"""The loss of Riemannian metric matching (RMM), for data X and noisy points Y.

    $$
    E\,\|\Gamma(Y) - (Y - X)(Y - X)^T / 2t\|^2, \qquad Y \sim N(X, 2tI)
    $$

    It has the same gradient as the distance to the kernel's Γ(Y), with no sum over the data.

    Args:
        kind: that ``"frobenius"`` loss, or the Gaussian ``"likelihood"``. They have one minimiser;
            the first weighs Γ's large eigenvalues and the second its small ones.
        damping: added to Γ's diagonal in the likelihood.

    Shapes:
        - **input:** ``gamma``, a ``Cometric`` at B points or a factor ``[B, r, D]``; ``x``, ``y``
          and optionally ``mean``, ``[B, D]`` or any shape that flattens to it; ``t``, a number or
          ``[B]``.
        - **output:** a scalar, the mean over the batch.

    Examples:
        >>> x = torch.randn(8, 3)
        >>> y = x + (2 * 0.01) ** 0.5 * torch.randn_like(x)
        >>> RMMLoss()(torch.randn(8, 2, 3), x, y, 0.01).shape
        torch.Size([])
    """

    def forward(
        self,
        gamma: Cometric | Tensor,
        x: Tensor,
        y: Tensor,
        t: float | Tensor,
        mean: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss of ``gamma``, which was evaluated at the noisy points ``y``.

        With a predicted ``mean`` of X given Y, steps start there and not at Y, and its squared
        error is added. Noise across the data then no longer counts as a direction.
        """
        return self._match(gamma, y, x, t, mean)


class IGMLoss(_MatchingLoss):
    r"""The loss of intrinsic geometry matching (IGM), where Y is the system a time t after X.

    $$
    E\,\|\Gamma(X) - (Y - X)(Y - X)^T / 2t\|^2
    $$

    Args:
        kind: that ``"frobenius"`` loss, or the Gaussian ``"likelihood"``, as in ``RMMLoss``.
        damping: added to Γ's diagonal in the likelihood.
        align: superpose Y on X first. Use it for conformations of a molecule that tumbles and
            drifts, whose steps are otherwise mostly rigid motion.

    Shapes:
        - **input:** as for ``RMMLoss``; with ``align``, see ``forward``.
        - **output:** a scalar, the mean over the batch.
    """

    def __init__(
        self, kind: str = "frobenius", damping: float = mismatch.DAMPING, *, align: bool = False
    ) -> None:
        super().__init__(kind, damping)
        self.align = align

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, align={self.align}"

    def forward(
        self,
        gamma: Cometric | Tensor,
        x: Tensor,
        y: Tensor,
        t: float | Tensor,
        mean: Tensor | None = None,
        *,
        batch: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss of ``gamma``, which was evaluated at the earlier points ``x``.

        A predicted ``mean`` of Y given X removes the drift.

        To be aligned, ``x`` and ``y`` are conformations ``[B, atoms, 3]``. Or they are the nodes
        ``[N, 3]`` of PyG graphs, each with a 3×3 Γ, and ``batch`` has the graph of each node.
        """
        if self.align and x.shape == y.shape:
            y = _aligned(y, x, batch)
        return self._match(gamma, x, y, t, mean)


@torch.no_grad()
def _aligned(y: Tensor, x: Tensor, batch: Tensor | None) -> Tensor:
    """Superpose each conformation or graph of ``y`` on that of ``x``."""
    if x.dim() == 2 and x.shape[1] == 3:
        batch = as_batch(batch, "batch", x)
        if batch is None:
            batch = x.new_zeros(len(x), dtype=torch.long)
        return superpose_graphs(y, x, batch)
    if x.dim() < 2 or x.shape[-1] % 3 or (x.dim() > 2 and x.shape[-1] != 3):
        raise InputError(
            f"To be aligned, x must have shape [B, atoms, 3], [B, 3·atoms] or [nodes, 3], but has "
            f"shape {list(x.shape)}."
        )
    start, end = (frames.reshape(len(x), -1, 3) for frames in (x, y))
    return x + internal_increment(start, end).view(x.shape)
