"""From a triangle mesh to a volume, in NumPy and SciPy. Start reading at `solid.voxelize`.

A face is one triangle, and a shell is a connected surface. A face's winding is the order of its
corners, which says which side is outside.
"""
