"""The command ``cloud``: the dimension, spectrum, curvature and topology of points or a mesh."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_diffgeo import plot
from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.cli._console import conclude
from pyg_diffgeo.errors import DiffGeoWarning, InputError, LimitError
from pyg_diffgeo.geometry import Geometry, distinct_points
from pyg_diffgeo.io.folders import staged
from pyg_diffgeo.io.formats import CLOUD
from pyg_diffgeo.io.meshes import ENDINGS, read_mesh, write_ply
from pyg_diffgeo.plot.reports import cloud_report
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.tables import read_table

_EIGENPAIRS = 16
_LISTED_EIGENVALUES = 6
_DRAWN_FORMS = 4  # of each degree
_DENSE_TWO_FORMS = 4  # coordinates; above this only their norms are written
_LEAST_POINTS = 10
_WIDE_COLUMNS = 1000
_MOST_WIDE_ENTRIES = 10_000_000  # these take about two minutes
_ROUNDING = 1e-5  # of the widest direction; a narrower one is the rounding of printed numbers
_UNEQUAL = 100.0  # columns whose spreads differ this much are probably in different units


def cloud(
    file: Path,
    columns: str | None,
    dim: int | None,
    landmarks: int | None,
    out: Path,
    overwrite: bool,
) -> None:
    """Describe the points in a file, and write the fields, a summary and a report."""
    with staged(out, CLOUD, overwrite=overwrite, inputs=[file]) as scratch:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DiffGeoWarning)
            points, faces, names = _read(file, columns)
            if len(np.unique(points, axis=0)) < _LEAST_POINTS and not len(faces):
                raise InputError(
                    f"{file} has fewer than {_LEAST_POINTS} distinct points. Give one point in "
                    "each row."
                )
            face = torch.from_numpy(faces.T) if len(faces) else None
            geometry = Geometry.from_data(Data(pos=torch.from_numpy(points), face=face), dim=dim)
            summary, features, figures = _describe(geometry, landmarks)
        notes = [str(entry.message) for entry in caught if entry.category is DiffGeoWarning]
        if (
            file.suffix.lower() not in ENDINGS
            and points.std(0).max() > _UNEQUAL * points.std(0).min()
        ):
            notes.append(
                "The columns differ greatly in spread, and the widest decide the geometry. Scale "
                "them if their units differ."
            )
        notes = list(dict.fromkeys(notes))
        summary |= {"warnings": notes, "file": str(file), "columns": names}
        if len(faces):
            features["faces"] = faces
        if points.shape[1] in (2, 3):
            write_ply(
                scratch / "fields.ply",
                np.pad(points, ((0, 0), (0, 3 - points.shape[1]))),
                faces,
                _properties(features),
            )
        np.savez(scratch / "features.npz", allow_pickle=False, **features)
        CLOUD.write(scratch, summary)
        cloud_report(summary, figures, scratch / "report.html")
    conclude(summary, f"Report: {(out / 'report.html').resolve()}")


def _read(file: Path, columns: str | None) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The points, the triangles if there are any, and the names of the coordinates."""
    if file.suffix.lower() in ENDINGS:
        if columns is not None:
            raise InputError(
                f"{file} is a mesh or a scan, which has no columns. Leave --columns out."
            )
        return *read_mesh(file), ["x", "y", "z"]
    table = read_table(
        file, None if columns is None else [name.strip() for name in columns.split(",")]
    )
    _refuse_wide(table.points, file)
    if table.time is not None and columns is None:
        message = f"{file}: the time is not used. To keep it, list it in --columns."
        warnings.warn(message, DiffGeoWarning, stacklevel=2)
    return table.points, np.zeros((0, 3), int), table.point_names


def _refuse_wide(points: np.ndarray, file: Path) -> None:
    """Columns that are sums of others cost nothing, since the geometry drops them first."""
    if points.size <= _MOST_WIDE_ENTRIES or min(points.shape) <= _WIDE_COLUMNS:
        return
    sample = points[spaced(len(points), _WIDE_COLUMNS + 2)]
    if np.linalg.matrix_rank(sample - sample.mean(0), rtol=_ROUNDING) > _WIDE_COLUMNS:
        raise LimitError(
            f"{file} has {len(points):,} rows of {points.shape[1]:,} columns, which would take "
            f"many minutes. Above {_WIDE_COLUMNS:,} independent columns the limit is "
            f"{_MOST_WIDE_ENTRIES:,} numbers. Reduce the table to its first 50 or so principal "
            "components, or choose some with --columns."
        )


def _properties(features: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A PLY vertex property for each column of each field. Viewers know nx, ny and nz."""
    properties = {}
    for name in features.keys() - {"points", "faces", "two_forms"}:
        for index in np.ndindex(features[name].shape[1:]):
            label = (
                f"n{'xyz'[index[0]]}" if name == "normals" else "_".join([name, *map(str, index)])
            )
            properties[label] = features[name][:, *index]
    return dict(sorted(properties.items()))


def _describe(
    geometry: Geometry, landmarks: int | None
) -> tuple[dict[str, Any], dict[str, Any], list[Any]]:
    """The summary, the arrays of ``features.npz``, and the figures of the report."""
    pos = geometry.pos
    with progress_bar("Geometry", 4, show=True) as advance:
        features = {
            "points": pos,
            "dimension": geometry.local_dimension(),
            "singularity": geometry.singularity(),
            "volume": geometry.measure(),
        }
        advance()
        count = min(_EIGENPAIRS, distinct_points(geometry))
        eigenvalues, features["eigenvectors"] = geometry.eigenpairs(count)
        advance()
        _add_curvatures(geometry, features)
        advance()
        topology = geometry.topology(landmarks)
        loops = geometry.harmonic_forms(1, landmarks)
        voids = geometry.harmonic_forms(2, landmarks)
        features["angles"] = geometry.circular_coordinates(landmarks)
        advance()
    if loops:
        features["one_forms"] = torch.stack([form.dense() for form in loops], 1)
    if voids:
        features["two_form_norms"] = torch.stack([form.norm() for form in voids], 1)
    if voids and pos.shape[1] <= _DENSE_TWO_FORMS:
        features["two_forms"] = torch.stack([form.dense() for form in voids], 1)

    findings = _findings(geometry, features["dimension"], topology, eigenvalues)
    # Each piece has one constant eigenfunction, and those come first.
    varying = features["eigenvectors"][:, min(topology.betti[0], len(eigenvalues) - 1)]
    title = "The first eigenfunction that is not constant"
    figures = [plot.topology(topology), plot.scalar(pos, varying, title=title)]
    if "curvature" in features and 1 < geometry.dimension() < pos.shape[1]:
        curvature = features["curvature"]
        low, high = np.quantile(curvature, [0.05, 0.95])
        findings.append(
            f"The scalar curvature lies between {low:.3g} and {high:.3g} at 90% of the points."
        )
        figures.append(plot.scalar(pos, curvature, title="Scalar curvature (1 / length²)"))
    for forms in (loops, voids):
        for number, form in enumerate(forms[:_DRAWN_FORMS], 1):
            figures.append(plot.form(pos, form, title=f"Harmonic {form.degree}-form {number}"))
    summary = {
        "findings": findings,
        "points": len(pos),
        "dimension": geometry.dimension(),
        "volume": float(features["volume"].sum()),
        "eigenvalues": eigenvalues.tolist(),
        "betti": list(topology.betti),
        "betti_stable": topology.stable,
        "landmarks": topology.landmarks,
    }
    return summary, {name: value.numpy() for name, value in features.items()}, figures


def _add_curvatures(geometry: Geometry, features: dict[str, Tensor]) -> None:
    """A geometry that has no curvature, such as one of high dimension, gets a warning instead."""
    try:
        features["curvature"] = geometry.scalar_curvature()
        if geometry.dimension() == 2 and geometry.pos.shape[1] == 3:
            features["normals"] = geometry.normals()
            features["mean_curvature"] = geometry.mean_curvature()
            features["principal_curvatures"] = geometry.principal_curvatures()
    except InputError as error:
        warnings.warn(str(error), DiffGeoWarning, stacklevel=1)


def _findings(
    geometry: Geometry, local_dimension: Tensor, topology: Any, eigenvalues: Tensor
) -> list[str]:
    count, coordinates = geometry.pos.shape
    share = (torch.bincount(local_dimension) / count).max()
    pieces, loops, voids = topology.betti
    caveat = "" if topology.stable else " No other scale confirms this."
    spectrum = ", ".join(f"{value:.3g}" for value in eigenvalues[:_LISTED_EIGENVALUES])
    return [
        f"The {count} points in {coordinates} coordinates have dimension {geometry.dimension()} at "
        f"{share:.0%} of them.",
        f"They form {pieces} piece(s), with {loops} loop(s) and {voids} void(s).{caveat}",
        f"The Laplacian's eigenvalues start {spectrum}.",
    ]
