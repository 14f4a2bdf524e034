"""The peers, each set up for a jaxfluoro volume and camera.

Each function does the peer's setup, which is not timed, and returns the call to time.
"""

import re
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxfluoro as jf
from jaxfluoro.io import conventions

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
#: The largest RMS difference from a peer's image, as a fraction of the maximum.
AGREEMENT = 0.03


def check_image(name: str, image: np.ndarray, ours: np.ndarray) -> None:
    """Raise unless a peer rendered the image that we did."""
    if not (rms := np.sqrt(np.mean((image - ours) ** 2)) / ours.max()) < AGREEMENT:
        raise ValueError(f"{name}'s image differs from ours by {rms:.2g} of the maximum")


def rtk(
    volume: jf.Volume, camera: jf.Camera, by: str = "", poses: Sequence[jf.Pose | None] = (None,)
) -> Callable[[], np.ndarray]:
    """RTK's Joseph projector. For the gradient by the voxels, its back projector follows."""
    import itk
    from itk import RTK

    affine = np.asarray(volume.world_from_voxel, float)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image = itk.image_from_array(np.ascontiguousarray(np.asarray(volume.values).T))
    image.SetSpacing(spacing)
    image.SetOrigin(affine[:3, 3])
    image.SetDirection(itk.matrix_from_array(affine[:3, :3] / spacing))

    geometry = RTK.ThreeDCircularProjectionGeometry.New()
    point, vector = itk.Point[itk.D, 3], itk.Vector[itk.D, 3]
    for pose in poses:
        view, pitch = conventions.to_rtk(camera, pose, sdd=_beyond(volume, camera))
        geometry.AddProjection(*map(point, view[:2]), *map(vector, view[2:]))
    blank = itk.image_from_array(np.zeros((len(poses), *camera.shape), np.float32))
    blank.SetSpacing([*pitch, 1.0])
    projector = RTK.JosephForwardProjectionImageFilter[type(image), type(image)].New()
    projector.SetInput(0, blank)
    projector.SetInput(1, image)
    projector.SetGeometry(geometry)
    projector.InPlaceOff()

    last, zeros = projector, None
    if by == "voxels":
        zeros = itk.image_from_array(np.zeros(volume.shape[::-1], np.float32))
        zeros.CopyInformation(image)
        last = RTK.JosephBackProjectionImageFilter[type(image), type(image)].New()
        last.SetInput(0, zeros)
        last.SetInput(1, projector.GetOutput())
        last.SetGeometry(geometry)
        last.InPlaceOff()

    def project(_alive: object = (image, blank, zeros)) -> np.ndarray:
        projector.Modified()
        last.Update()
        return itk.array_view_from_image(last.GetOutput())[0]

    return project


def plastimatch(volume: jf.Volume, camera: jf.Camera, folder: Path) -> tuple[float, np.ndarray]:
    """The seconds that `plastimatch drr` reports, less reading and writing, and its image."""
    path, source = folder / "plastimatch.nii", np.asarray(camera.source, float)
    if not path.exists() or jf.read_volume(path, unit="attenuation").shape != volume.shape:
        jf.io.write_volume(path, volume)
    distance = np.linalg.norm(source - volume.center)
    across, down, _ = 2 * distance * np.asarray(camera.ray_matrices()[1], float).T
    numbers = {
        "--nrm": (source - volume.center) / distance,
        "--vup": -down / np.linalg.norm(down),
        "--isocenter": volume.center,
        "--sad": distance,
        "--sid": 2 * distance,
        "--dim": camera.shape,
        "--detector-size": np.linalg.norm([down, across], axis=1) * camera.shape,
    }
    command = ["plastimatch", "drr", "-i", "exact", "-P", "none", "-t", "raw"]
    for flag, values in numbers.items():
        command += [flag, " ".join(f"{value:.7g}" for value in np.ravel(np.asarray(values)))]
    command += ["-O", str(folder / "plastimatch"), "-I", str(path)]
    times = []
    for _ in range(3):
        said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        writing, total = map(float, re.findall(r"(?:I/O|Total) time: (\S+)", said))
        times.append(total - writing)
    image = np.fromfile(folder / "plastimatch0000.raw", np.float32).reshape(camera.shape)
    return float(np.median(times)), 10 * image[
        :, ::-1
    ]  # It integrates in cm, and looks from the source.


def nanodrr(
    volume: jf.Volume,
    camera: jf.Camera,
    by: str = "",
    poses: Sequence[jf.Pose | None] = (None,),
    as_graph: bool = False,
) -> Callable[[], Any]:
    """nanodrr, with a sample for each voxel of the longest side. On a GPU it uses Triton."""
    import torch
    from nanodrr.data import Subject
    from nanodrr.drr import render

    subject = Subject.from_images(*_images(volume), convert_to_mu=False).to(DEVICE)
    views = [conventions.to_nanodrr(camera, pose).values() for pose in poses]
    k_inv, rt_inv = (
        torch.tensor(np.stack(matrices), dtype=torch.float32, device=DEVICE)
        for matrices in zip(*views, strict=True)
    )
    sdd = torch.tensor([_beyond(volume, camera)] * len(poses), device=DEVICE)
    return _torch_call(
        partial(render, subject, k_inv, rt_inv, sdd, *camera.shape, n_samples=max(volume.shape)),
        {"pose": rt_inv, "voxels": subject.image}.get(by),
        as_graph,
    )


def diffdrr(volume: jf.Volume, camera: jf.Camera, by: str = "") -> Callable[[], Any]:
    """DiffDRR's trilinear renderer, the faster of its two, with as many samples as nanodrr."""
    import torch
    from diffdrr.data import read
    from diffdrr.drr import DRR
    from diffdrr.pose import RigidTransform

    subject = read(*_images(volume))
    subject.density.set_data(subject.volume.data)  # or it would take the values for HU
    frame = {"sdd": _beyond(volume, camera), "center": volume.center}
    keywords, matrix = conventions.to_diffdrr(camera, **frame)
    drr = DRR(subject, renderer="trilinear", **keywords).to(DEVICE)
    matrix = torch.tensor(matrix, dtype=torch.float32, device=DEVICE)[None]
    options = {"n_points": max(volume.shape), "mask_to_channels": volume.labels is not None}
    return _torch_call(
        lambda: drr(RigidTransform(matrix), **options),
        {"pose": matrix, "voxels": drr.density}.get(by),
    )


def xvr(
    path: Path, pixels: np.ndarray, camera: jf.Camera, start: jf.Pose, crop: int
) -> Callable[[], jf.Pose]:
    """xvr's refinement of an 8-bit X-ray at the scales 8, 4 and 2, less a border of `crop` / 2."""
    import pydicom
    import torch
    from diffdrr.pose import RigidTransform
    from xvr.register import Register

    # xvr renders half a voxel off DiffDRR's default.
    volume = jf.read_volume(path)
    center = volume.center - volume.world_from_voxel[:3, :3].sum(1) / 2
    keywords, matrix = conventions.to_diffdrr(camera, start, sdd=1100, center=center)
    dataset: Any = pydicom.Dataset()
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8)
    dataset.SOPClassUID = pydicom.uid.XRayAngiographicImageStorage
    dataset.DistanceSourceToDetector = keywords["sdd"]
    dataset.PixelSpacing = [round(keywords[name], 6) for name in ("dely", "delx")]
    dataset.save_as(path.with_suffix(".dcm"), enforce_file_format=True)

    def first(_: Any) -> Any:
        return RigidTransform(torch.tensor(matrix, dtype=torch.float32)[None])

    vars(first).update(orientation="AP", reverse_x_axis=keywords["reverse_x_axis"])
    register = Register(first, str(path), scales=[8, 4, 2], n_itrs=[500] * 3, device=DEVICE)

    def run() -> jf.Pose:
        found = register(str(path.with_suffix(".dcm")), crop=crop).final_pose.matrix
        moved = conventions.from_diffdrr(found, center=center, **keywords)
        return conventions.pose_between(camera, moved)

    return run


def _beyond(volume: jf.Volume, camera: jf.Camera) -> float:
    """A depth for a detector, at which the peers' rays end, well behind the volume."""
    return 2 * float(np.linalg.norm(volume.center - camera.source))


def _images(volume: jf.Volume) -> list[Any]:
    """The volume and any labels, for TorchIO."""
    import torch
    from torchio import LabelMap, ScalarImage

    ras = np.diag([-1, -1, 1, 1]) @ np.asarray(volume.world_from_voxel, float)
    return [
        kind(tensor=torch.tensor(np.array(part.values))[None], affine=ras)
        for kind, part in ((ScalarImage, volume), (LabelMap, volume.labels))
        if part is not None
    ]


def _torch_call(render: Callable[[], Any], by: Any, as_graph: bool = False) -> Callable[[], Any]:
    """A call for the images, summed over any labels, or their squares' gradient by a tensor."""
    import torch

    if by is not None:
        by.requires_grad_()

    def launch() -> Any:
        out = render()
        if by is not None:
            return torch.autograd.grad(out.square().sum(), by)[0]
        return out.sum(1) if out.shape[1] > 1 else out[:, 0]

    if DEVICE == "cpu":
        return launch
    run = _captured(launch) if as_graph else launch

    def call() -> Any:
        out = run()
        torch.cuda.synchronize()
        return out

    return call


def _captured(launch: Callable[[], Any]) -> Callable[[], Any]:
    """The same kernels, recorded once as a CUDA graph."""
    import torch

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        launch()
    with torch.cuda.graph(graph, stream=stream):
        out = launch()
    return lambda _alive=launch: graph.replay() or out
