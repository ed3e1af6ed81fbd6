"""Trajectories as a PyG dataset."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from MDAnalysis.guesser.tables import SYMB2Z
from torch_geometric.data import Data, Dataset

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.trajectories import Trajectory, read
from pyg_diffgeo.series import clock
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.structure.graphs import residue_types


class TrajectoryDataset(Dataset):
    """One ``Data`` per frame, or per pair of frames ``lag`` apart within a run.

    Each has ``pos`` ``[atoms, 3]`` in Å, atomic numbers ``z`` (0 if unknown), the bonds both ways
    as ``edge_index``, each atom's ``residue_type``, and its ``run`` and ``frame``. A pair also has
    ``next_pos``, which is not superposed.

    Args:
        files, top, select, dt: as in ``read``; ``files`` may also be a ``Trajectory``.
        lag: frames from the first of a pair to the second, or text such as ``"10ps"``.
        transform: applied at each access.
        pre_transform: applied once, with the results kept in memory.
    """

    def __init__(
        self,
        files: Any,
        top: Any = None,
        select: str | None = None,
        dt: float | str | None = None,
        *,
        lag: int | str | None = None,
        transform: Callable[[Data], Data] | None = None,
        pre_transform: Callable[[Data], Data] | None = None,
    ) -> None:
        super().__init__(transform=transform, pre_transform=pre_transform)
        self.trajectory = files if isinstance(files, Trajectory) else read(files, top, select, dt)
        lag_frames = 0 if lag is None else clock.lag_frames(lag, self.trajectory.dt)
        molecule = self.trajectory.molecule
        if molecule is None:
            raise InputError(
                "This is a table of features, which has no atoms. Use its runs directly."
            )
        self._pairs = LaggedPairs.of(self.trajectory.runs, lag_frames, 1.0, rigid=True)
        bonds = torch.tensor(molecule.bonds, dtype=torch.long).view(-1, 2).T
        self._bonds = torch.cat([bonds, bonds.flip(0)], 1)
        self._z = torch.tensor([SYMB2Z.get(element, 0) for element in molecule.elements])
        self._residue_type = residue_types(molecule)
        samples = map(self._read, range(self.len()))
        self._prepared = None if pre_transform is None else [*map(pre_transform, samples)]

    def len(self) -> int:
        return len(self._pairs)

    def get(self, idx: int) -> Data:
        return self._read(idx) if self._prepared is None else copy.copy(self._prepared[idx])

    def _read(self, number: int) -> Data:
        frames = self._pairs.frames
        lag = self._pairs.lag
        row = self._pairs.first[number]
        pos, next_pos = (frames.take(np.array([index]))[0].float() for index in (row, row + lag))
        run = frames.run_of(row)
        return Data(
            pos=pos,
            z=self._z.clone(),
            edge_index=self._bonds.clone(),
            residue_type=self._residue_type.clone(),
            next_pos=next_pos if lag else None,
            run=torch.tensor([run]),
            frame=torch.tensor([row - frames.starts[run]]),
        )
