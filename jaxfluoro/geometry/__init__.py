"""Poses, cameras, volumes and X-rays.

Lengths are in mm, and the axes are DICOM's LPS: x to the patient's left, y posterior and z
superior. A point is either in the volume's frame, where the volume's own `world_from_voxel` puts
its voxels, or in the cameras' world. A `Pose` takes the first to the second.
"""
