"""Voronoi cells in charts, and Delaunay triangles on meshes. They give the conductances."""
