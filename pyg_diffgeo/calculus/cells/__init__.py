"""The Laplacian's conductances and masses: by Voronoi cells in charts, or by Delaunay triangles."""
