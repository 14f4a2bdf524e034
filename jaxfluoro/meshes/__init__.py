"""From triangles to a volume, in NumPy and SciPy. `solid.voxelize` is the entry."""
