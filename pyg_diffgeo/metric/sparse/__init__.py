"""The cometric of a molecule as an elastic network: the inverse of a sparse stiffness matrix.

- ``stiffness.py`` defines the matrix G, and ``_assembly.py`` builds it in compiled loops.
- ``_cholesky.py`` factors it, in the order that ``_dissection.py`` finds.
- ``_compliance.py`` has the linear algebra of Γ = G⁻¹ + UᵀU on top of those factors.
- ``cometric.py`` gives that the interface of a ``Cometric``.
- ``matching.py`` computes the terms of the training loss.
"""

from pyg_diffgeo.metric.sparse.cometric import SparseCometric as SparseCometric
