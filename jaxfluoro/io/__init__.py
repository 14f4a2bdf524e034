"""Files in and out. The names in `__all__` are also at the package's top level."""

from . import conventions as conventions
from .autoscoper import read_trial as read_trial
from .files import replacing as replacing
from .images import write_image as write_image
from .images import write_maps as write_maps
from .images import write_volume as write_volume
from .landmarks import read_clicks as read_clicks
from .landmarks import read_landmarks as read_landmarks
from .points import read_plan as read_plan
from .points import read_points as read_points
from .poses import read_camera as read_camera
from .poses import read_cameras as read_cameras
from .poses import read_pose as read_pose
from .poses import write_camera as write_camera
from .poses import write_pose as write_pose
from .storage import load, save
from .text import read_table as read_table
from .tracks import read_jts as read_jts
from .tracks import read_tra as read_tra
from .tracks import write_jts as write_jts
from .tracks import write_tra as write_tra
from .volume import read_labels as read_labels
from .volume import read_volume
from .xray import open_run as open_run
from .xray import read_run, read_xray

__all__ = ["load", "read_run", "read_volume", "read_xray", "save"]
