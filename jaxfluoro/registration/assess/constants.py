"""Every constant of the status and the covariance.

They were fitted on the sources of `benchmarks/hard_cases.py` that are marked so, and on real
fluoroscopy of a knee implant. Pixels are those of the finest pyramid level.
"""

#: A view matches if significance * agreement^2 * sqrt(score) is this much.
LEAST_MATCH = 1.9
#: This many times as much is beyond any false optimum, so a search may stop at it.
BEYOND_DOUBT = 2.0
#: A bone that two views show where its neighbors have it needs this many times less.
EXPECTED = 2.5
#: A view shows the anatomy, at least in part, if its correlation is this significant.
SIGNIFICANT = 10.0
#: A tile's best correlation is no chance if it is this significant.
TILE_SIGNIFICANCE = 4.0
#: A tile has moved if it has less than this share of its best correlation where it lies.
STAYED = 0.8
#: The parts of a view disagree if this share of its detail has moved.
MOST_MOVED = 0.05
#: Its parts are judged only if the whole is this significant.
RICH = 25.0
#: They also disagree below this agreement, if the volume fills this share of a view that is this
#: significant. A lone bone or implant agrees less, since its outline is never quite the DRR's.
LEAST_RIGID, FILLED, PLAIN = 0.68, 0.9, 20.0
#: Views disagree if one has less than this share of another's agreement.
LEAST_BALANCE = 0.65
#: A distinct pose with this share of the score makes the result ambiguous.
RIVAL = 0.85
#: A small body's near misses keep most of its edges, so in several views it takes this share.
SMALL_RIVAL = 0.93
#: A pose has not converged if another Gauss-Newton step would move the image by this many pixels.
MOST_STEP = 0.7
#: Views disagree if one alone would move the pose by this many of its standard deviations,
MOST_DISAGREEMENT = 4.0
#: or if a camera's correction is this many times its limit.
MOST_STRAIN = 1.5
#: A click is missed if it is this many of its standard deviations from its point.
MISSED_CLICK = 5.0
#: Blurring by two pixels leaves 2% of the variance of white noise, and most of that of anatomy.
LEAST_STRUCTURE = 0.05

#: The tiles' scatter misses what neighboring tiles share; real errors run this much larger.
SPREAD = 1.25
#: The pixels by which a whole view may be shifted, as by its calibration,
SHARED_SHIFT = 0.1
#: and by which all its edges may lie outward or inward, as by blur and beam hardening.
SHARED_SWELL = 0.6
#: A mesh's outline is exact, and swells by only this share of that.
MESH_SWELL = 0.4
#: An outline is where a segmentation put it. Other edges swell by only this share.
INNER_SWELL = 0.15
#: The pixels by which a view may be off in any other way.
SHARED_MOTION = 0.06
#: A rigid body keeps this agreement. With none, its parts count as this many pixels apart.
USUAL_AGREEMENT, UNSEEN_MOTION = 0.92, 4.0
