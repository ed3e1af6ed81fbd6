"""The binding poses of each kind of ligand, with their residues, occupancies and rates.

A pose is a site from ``sites.py``. Rates are counted by milestoning: in each frame a copy belongs
to the pose or to the solvent that it was in last.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.molecules.ligands.residence import BETWEEN, FREE, Rate, last_milestones, passages
from pyg_diffgeo.molecules.ligands.sites import Sites, find_sites
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.runs import Runs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.ligands import TOUCHING, Parts
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, residue_titles

_FREE_GAP = 10.0  # Å from the polymer; a ligand that is nearer often falls straight back
_EXIT_DISTANCE = 5.0  # Å from a pose's centre, beyond which a stay has ended
_MOST_PROBES = 1000  # atoms of the polymer that gaps are measured to
_DESCRIBED_FRAMES = 50
_NAMED_RESIDUES = 5
_PER_MOLAR_SECOND = 1e12 * 6.02214e-4  # from Å³/ps
_STANDARD_ERRORS = 5  # standard errors of an autocorrelation that show a time order


@dataclass(frozen=True, eq=False, repr=False)
class Pose:
    """One binding pose: a place on the polymer where a ligand stays.

    Attributes:
        residues: the nearest residues, the closest first.
        share: the share of the frames in which a copy is in it. That is no equilibrium population,
            unless the ligand came and went often.
        center: where the ligand's centre lies in Å, in the coordinates of ``structure``.
        structure: a typical conformation ``[atoms, 3]`` in Å, superposed on the polymer.
        run, frame, copy: where that comes from, and which copy is in the pose there.
        stays: how often a copy came to stay; 0 if the frames have no time order.
        leaving: the rate at which a stay ends, which is one over the residence time.
        on, off: the rates from the solvent into this pose before any other, and back. All three
            rates are None if the frames have no time order or are biased.
    """

    residues: list[str]
    share: float
    center: list[float]
    structure: np.ndarray
    run: int
    frame: int
    copy: int
    stays: int
    leaving: Rate | None
    on: Rate | None
    off: Rate | None

    def __repr__(self) -> str:
        return f"Pose(residues={self.residues}, share={self.share:.3g})"

    @property
    def residence_time(self) -> float | None:
        """The mean length of a stay, in ps or in frames; None if under three stays ended."""
        return 1 / self.leaving.value if self.leaving and self.leaving.value else None


@dataclass(frozen=True, eq=False, repr=False)
class Ligand:
    """One kind of ligand. Its copies are interchangeable, and share their poses.

    Attributes:
        name: its residue name.
        copies: a title for each copy, such as ``BEN225``.
        columns: each copy's column in the array ``pose`` of the analysis's features.
        atoms: the atom numbers of each copy.
        poses: the most occupied first; ``pose`` holds their numbers.
        free: the share of the time that a copy is away from the polymer.
        on, off: the rates of one copy from the solvent into any pose, and back. ``on`` is of first
            order, at the concentration of the simulation.
        on_per_molar_second: that rate as k_on; None if it, the box or the time step is not known.
        sites: the regions of space that the poses cover.
    """

    name: str
    copies: list[str]
    columns: list[int]
    atoms: list[list[int]]
    poses: tuple[Pose, ...]
    free: float
    on: Rate | None
    off: Rate | None
    on_per_molar_second: float | None
    sites: Sites

    def __repr__(self) -> str:
        return f"Ligand({self.name!r}, copies={len(self.copies)}, poses={len(self.poses)})"


@dataclass(frozen=True, eq=False)
class LigandPositions:
    """Where each ligand is in each frame, in Å.

    Attributes:
        centers: its centre after superposition on the polymer, ``[frames, ligands, 3]``.
        gaps: the distance from its centre to the polymer, less its radius of gyration, ``[frames,
            ligands]``.
    """

    centers: np.ndarray
    gaps: np.ndarray

    @classmethod
    def of(
        cls, frames: Frames, aligned: Callable[[Tensor], Tensor], molecule: Molecule, parts: Parts
    ) -> LigandPositions:
        trace = np.intersect1d(alpha_carbons(molecule), parts.polymer)
        probes = trace if len(trace) >= 3 else parts.polymer
        probes = probes[spaced(len(probes), _MOST_PROBES)]

        def locate(x: Tensor) -> Tensor:
            x = aligned(x)
            centers = _centers(x, parts.ligands)
            nearest = torch.cdist(centers, x[:, probes]).amin(2)
            radii = [x[:, atoms].var(1, correction=0).sum(1).sqrt() for atoms in parts.ligands]
            return torch.cat([centers, (nearest - torch.stack(radii, 1))[..., None]], 2)

        table = frames.map(locate, np.arange(len(frames)))
        return cls(table[..., :3], table[..., 3])

    def is_ordered(self, runs: Runs) -> bool:
        """Whether any ligand's position has a significant autocorrelation from frame to frame."""
        first = runs.pairs(1)
        values = np.concatenate([self.centers.reshape(len(runs), -1), self.gaps], 1)
        values = values - values.mean(0)
        lagged = (values[first] * values[first + 1]).mean(0)
        return bool((lagged > _STANDARD_ERRORS / len(first) ** 0.5 * values.var(0)).any())


def _centers(x: Tensor, ligands: list[np.ndarray] | list[list[int]]) -> Tensor:
    return torch.stack([x[:, atoms].mean(1) for atoms in ligands], 1)


def poses_of(ligands: tuple[Ligand, ...], x: Tensor) -> Tensor:
    """The pose ``[frames, copies]`` of every copy in superposed conformations, or −1."""
    pose = np.full((len(x), sum(len(ligand.columns) for ligand in ligands)), -1)
    for ligand in ligands:
        pose[:, ligand.columns] = ligand.sites.of_points(_centers(x, ligand.atoms).numpy())
    return torch.from_numpy(pose)


@dataclass(frozen=True, eq=False)
class PoseSearch:
    """The input from which poses are found. Frames are in the canonical order of their ``runs``.

    Attributes:
        conformations: gives the superposed frames at some rows.
        places: the run and the frame number of each row, as the user counts them.
        dt: the time between frames, or 1 if it is not known; None if their order gives no rates.
        volume: the volume of the box in Å³, if it is known and ``dt`` is in ps.
    """

    molecule: Molecule
    parts: Parts
    ligand_positions: LigandPositions
    conformations: Callable[[np.ndarray], np.ndarray]
    runs: Runs
    places: np.ndarray
    weight: np.ndarray
    dt: float | None
    volume: float | None

    def ligands(self) -> tuple[tuple[Ligand, ...], np.ndarray]:
        """Each kind of ligand, and the pose ``[frames, copies]`` of every copy, or −1."""
        kinds = defaultdict(list)
        for column, atoms in enumerate(self.parts.ligands):
            ligand = self.molecule.take(atoms)
            kinds[ligand.residue_names, ligand.elements, ligand.bonds].append(column)
        pose = np.full(self.ligand_positions.gaps.shape, -1)
        ligands = []
        for columns in kinds.values():
            centers = self.ligand_positions.centers[:, columns]
            touching = self.ligand_positions.gaps[:, columns] < TOUCHING
            sites = find_sites(centers, touching, self.weight, self.runs.pairs(1))
            pose[:, columns] = sites.of_points(centers)
            ligands.append(self._ligand(columns, sites, pose[:, columns]))
        return tuple(ligands), pose

    def _ligand(self, columns: list[int], sites: Sites, pose: np.ndarray) -> Ligand:
        atoms = [self.parts.ligands[column] for column in columns]
        free = (self.ligand_positions.gaps[:, columns] > _FREE_GAP) & (pose < 0)
        milestone = np.where(pose >= 0, pose, np.where(free, FREE, BETWEEN))
        last = last_milestones(milestone, self.runs)
        on = self._rate(last == FREE, last >= 0)
        k_on = None
        if on and on.value and self.volume:
            k_on = on.value * self.volume * _PER_MOLAR_SECOND
        titles = residue_titles(self.molecule)
        return Ligand(
            name=self.molecule.residue_names[atoms[0][0]],
            copies=[titles[copy_atoms[0]] for copy_atoms in atoms],
            columns=columns,
            atoms=[copy_atoms.tolist() for copy_atoms in atoms],
            poses=tuple(self._pose(columns, pose, last, number) for number in range(len(sites))),
            free=float(self.weight @ free.mean(1)),
            on=on,
            off=self._rate(last >= 0, last == FREE),
            on_per_molar_second=k_on,
            sites=sites,
        )

    def _rate(self, source: np.ndarray, target: np.ndarray) -> Rate | None:
        return None if self.dt is None else passages(source, target, self.runs, self.dt)

    def _pose(self, columns: list[int], pose: np.ndarray, last: np.ndarray, number: int) -> Pose:
        """Describe pose ``number``, from each copy's ``pose`` and ``last`` milestone by frame."""
        centers = self.ligand_positions.centers[:, columns]
        inside = pose == number
        center = np.median(centers[inside], axis=0)
        distance = np.linalg.norm(centers - center, axis=2)
        row, copy = np.unravel_index(np.where(inside, distance, np.inf).argmin(), inside.shape)
        has_left = (pose >= 0) | (distance > _EXIT_DISTANCE)
        milestone = np.where(inside, number, np.where(has_left, FREE, BETWEEN))
        staying = last_milestones(milestone, self.runs) == number
        first = self.runs.pairs(1)
        stays = staying.sum() - (staying[first] & staying[first + 1]).sum()
        return Pose(
            residues=self._nearest_residues(columns, inside),
            share=float(self.weight @ inside.any(1)),
            center=center.tolist(),
            structure=self.conformations(np.array([row]))[0],
            run=int(self.places[row, 0]),
            frame=int(self.places[row, 1]),
            copy=int(copy),
            stays=0 if self.dt is None else int(stays),
            leaving=self._rate(staying, ~staying),
            on=self._rate(last == FREE, last == number),
            off=self._rate(last == number, last == FREE),
        )

    def _nearest_residues(self, columns: list[int], inside: np.ndarray) -> list[str]:
        """The residues nearest a pose, by the median distance between the closest atoms."""
        rows, copies = np.nonzero(inside)
        chosen = spaced(len(rows), _DESCRIBED_FRAMES)
        polymer = self.parts.polymer
        distances = [
            np.linalg.norm(x[polymer, None] - x[self.parts.ligands[columns[copy]]], axis=2).min(1)
            for x, copy in zip(self.conformations(rows[chosen]), copies[chosen], strict=True)
        ]
        typical = np.median(distances, axis=0)
        order = np.argsort(typical, kind="stable")
        near = order[typical[order] <= max(TOUCHING, typical.min())]
        titles = residue_titles(self.molecule)
        return list(dict.fromkeys(titles[atom] for atom in polymer[near]))[:_NAMED_RESIDUES]
