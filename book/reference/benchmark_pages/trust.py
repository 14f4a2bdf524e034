"""The answers about `result.ok`."""

import numpy as np
from IPython.display import Markdown

from .results import Row, grouped, rows_of, total
from .show import BLUE, GRAY, RED, SKY, answer, chart, panels

#: How the names of the groups of real X-rays begin.
REAL = ("wrist", "scout", "knee")
OUTCOMES = {"right and ok": BLUE, "right, not ok": SKY, "wrong, not ok": GRAY, "wrong but ok": RED}
GROUPS = {
    "each dose": "high to low dose",
    "a level off": "start on the next vertebra",
    "bent spine": "bent spine, one pose",
}


def outcomes(rows: list[Row]) -> list[int]:
    """The count of each of `OUTCOMES`."""
    trials, right, found, missed = (
        total(rows, column) for column in ("trials", "right", "right and ok", "wrong but ok")
    )
    return [found, right - found, trials - right - missed, missed]


def verdicts(*, is_real: bool) -> Markdown:
    """How often `ok` is right on the hard trials."""
    rows = [
        row
        for row in rows_of("trust")
        if row["group"] != "all" and row["group"].startswith(REAL) == is_real
    ]
    found, doubted, caught, missed = outcomes(rows)
    held_out = outcomes([row for row in rows if row["sources"] == "held out"])
    words = (
        f"**Of {found + missed} results marked ok, {missed} {'is' if missed == 1 else 'are'} "
        f"wrong. Of {found + doubted} right poses, {found} are marked ok.** The other "
        f"{caught} trials end at a wrong pose and say so. The mTRE is under three times the "
        f"predicted error in {total(rows, 'prediction holds')} of the ok results. Some of these "
        f"X-rays were used to set the thresholds of `ok`; on the others, the count of wrong poses "
        f"is {held_out[3]} in {held_out[0] + held_out[3]} ok results."
    )
    groups = grouped(rows, "group")
    counts = np.array([outcomes(group) for group in groups.values()])
    shares = 100 * counts / counts.sum(1, keepdims=True)
    figure, (ax,) = panels(GROUPS.get(name) or name for name in groups)
    for index, (label, color) in enumerate(OUTCOMES.items()):
        left = shares[:, :index].sum(1)
        bars = ax.barh(range(len(groups)), shares[:, index], 0.75, left, color=color, label=label)
        labels, is_dark = [str(count or "") for count in counts[:, index]], color in (BLUE, RED)
        ax.bar_label(bars, labels, label_type="center", color="white" if is_dark else "black")
    ax.set(xlim=(0, 100), xlabel="Share of the trials (%), labeled with their count")
    return answer(words, chart(figure, "Right and wrong poses, and whether each was marked ok"))


def refusals() -> Markdown:
    """Inputs that were spoiled on purpose."""
    rows = rows_of("refusals")
    # A cell reads "5 POOR_MATCH, 5 OK".
    trials = sum(int(part.split()[0]) for row in rows for part in row["statuses"].split(", "))
    return answer(
        f"In {trials} more trials the X-ray is inverted, flipped, only noise or of other anatomy, "
        f"or the start is far outside the search. A wrong pose is marked ok in "
        f"{total(rows, 'wrong but ok')} of them."
    )
