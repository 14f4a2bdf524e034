"""The constants that decide a result's status and its covariance.

They were fitted on the sources of `benchmarks/hard_cases.py` that are marked so, and on real
fluoroscopy of a knee implant. Pixels are those of the finest pyramid level. `match.Match` defines
score, significance and agreement. A tile is a small square of a view.
"""

#: A view matches if significance * agreement^2 * sqrt(score) is at least this. Its confidence is
#: that product divided by this.
LEAST_MATCH = 1.9
#: This confidence is beyond that of any false optimum, so a search may stop at it.
BEYOND_DOUBT = 2.0
#: A bone's confidence is multiplied by this if several views show it near its neighbors' pose.
EXPECTED = 2.5
#: A view shows the anatomy, at least in part, if its correlation is this significant.
SIGNIFICANT = 10.0
#: A tile's best correlation is not due to chance if it is this significant.
TILE_SIGNIFICANCE = 4.0
#: A tile has moved if, unshifted, it has less than this fraction of its best correlation.
STAYED = 0.8
#: The parts of a view disagree if this share of its detail has moved.
MOST_MOVED = 0.05
#: That test applies only to a view that is this significant.
PARTS_SIGNIFICANCE = 25.0
#: The parts also disagree below the first number, an agreement, if the volume covers the second as
#: a fraction of the view, and the view has the third as its significance. A lone bone or implant is
#: exempt: it agrees less, since its outline is never quite the DRR's.
LEAST_RIGID, FILLED, FILLED_SIGNIFICANCE = 0.68, 0.9, 20.0
#: Views disagree if one has less than this share of another's agreement.
LEAST_BALANCE = 0.65
#: A distinct pose with this share of the score makes the result ambiguous.
RIVAL = 0.85
#: In several views, a small body needs this share instead, since a slightly wrong pose of it still
#: matches most of its edges.
SMALL_RIVAL = 0.93
#: A pose has not converged if another Gauss-Newton step would move the image by this many pixels.
MOST_STEP = 0.7
#: Views disagree if one alone would move the pose by this many of its standard deviations.
MOST_DISAGREEMENT = 4.0
#: They also disagree if a camera's correction is this many times its limit.
MOST_STRAIN = 1.5
#: A click is missed if it is this many of its standard deviations from its point.
MISSED_CLICK = 5.0
#: An X-ray is blank if a blur of two pixels leaves less than this fraction of its variance. The
#: blur leaves 2% of that of white noise, and most of that of anatomy.
LEAST_STRUCTURE = 0.05

#: Real errors are this many times the sandwich estimate, which misses the errors that neighboring
#: tiles share.
SPREAD = 1.25
#: The pixels by which a whole view may be shifted, as by an error in its calibration.
SHARED_SHIFT = 0.1
#: The pixels by which all edges may swell, that is, lie too far outward or inward, as blur and beam
#: hardening make them.
SHARED_SWELL = 0.6
#: A mesh's outline is exact, and swells by only this share of that.
MESH_SWELL = 0.4
#: A bone's outline is only where a segmentation put it. Edges inside it swell by only this share.
INNER_SWELL = 0.15
#: The pixels by which a view may be off in any other way.
SHARED_MOTION = 0.06
#: The agreement that is usual for a rigid body. Below it, the parts of a view are taken to have
#: moved against one another, by up to this many pixels at an agreement of 0.
USUAL_AGREEMENT, UNSEEN_MOTION = 0.92, 4.0
