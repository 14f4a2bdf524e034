"""The answers about time."""

from statistics import median

import numpy as np
from IPython.display import Markdown

from .results import Row, duration, hardware_of, number, rows_of, span, values
from .show import BLUE, RED, answer, chart, logarithmic, panels, table

PEERS = ("RTK", "plastimatch", "nanodrr", "DiffDRR", "xvr")
#: A peer's column with this ending compares first calls, so it counts our compiling.
COLD = ", cold"


def fastest_peer(row: Row, ending: str = "") -> tuple[float, str] | None:
    """The least of a row's ratios of a peer's time to ours, and that peer."""
    return min(((row[p + ending], p) for p in PEERS if p + ending in row), default=None)


def times(row: Row) -> Row:
    """A row's task, input and times, as they are shown."""
    cold, warm = duration(row["cold (s)"]), duration(row["warm (ms)"] / 1e3)
    return {"Task": row["feature"], "Input": row["input"], "First call": cold, "Later calls": warm}


def machine() -> Markdown:
    """Where the times come from."""
    return answer(f"The times were measured on {hardware_of('speed')}.")


def drrs() -> Markdown:
    """DRRs beside each peer, without and with compiling."""
    # Slabs are an approximation that is built beforehand, so they do not do the peers' job.
    rows = [row for row in rows_of("speed", feature="render") if "slabs" not in row["input"]]
    warm, cold = (
        [found[0] for row in rows if (found := fastest_peer(row, ending))] for ending in ("", COLD)
    )
    words = (
        f"**Once compiled, a DRR runs at {span(warm)} times the speed of the fastest peer**, with "
        f"a median of {number(median(warm))} over {len(warm)} combinations of volume, detector, "
        f"view and batch. Our first call takes a median of "
        f"{duration(median(values(rows, 'cold (s)')))}, because it compiles. "
    )
    if cold:
        words += (
            f"**With that compiling, it runs at {span(cold)} times the speed of the fastest "
            f"peer's first call**, and is the slower in {sum(ratio < 1 for ratio in cold)} of "
            f"{len(cold)} combinations."
        )
    else:
        words += "The peers' first calls have not been recorded."
    peers = [peer for peer in PEERS if values(rows, peer)]
    titles = {"": "Later calls"} | ({COLD: "First call, with our compiling"} if cold else {})
    figure, axes = panels(peers, len(titles))
    for ax, (ending, title) in zip(axes, titles.items(), strict=True):
        for line, peer in enumerate(peers):
            ratios = np.array(values(rows, peer + ending))
            spread = line + np.linspace(-0.25, 0.25, len(ratios))
            ax.scatter(ratios, spread, 12, np.where(ratios < 1, RED, BLUE).tolist(), alpha=0.7)
        ax.axvline(1, color="black", linewidth=1)
        ax.set_title(title, fontsize="medium")
        logarithmic(ax, "The peer's time over ours")
    figure.set_figheight(2.9)
    return answer(words, chart(figure, "Each peer's time for a DRR, divided by ours"))


def worst_rows(count: int = 6) -> Markdown:
    """The rows in which a peer comes closest, or wins."""
    compared = [(*found, row) for row in rows_of("speed") if (found := fastest_peer(row))]
    compared.sort(key=lambda each: each[0])
    ratios, (least, peer, worst) = [each[0] for each in compared], compared[0]
    words = (
        f"**The worst row is *{worst['feature']}* ({worst['input']}), at {number(least)} times "
        f"the speed of {peer}.** Of the {len(ratios)} rows that a peer can also do, jaxfluoro is "
        f"slower than the fastest peer in {sum(ratio < 1 for ratio in ratios)}, and at least "
        f"twice as fast in {sum(ratio >= 2 for ratio in ratios)}. Compiling is not counted."
    )
    shown = [
        {"Task": row["feature"], "Input and interface": f"{row['input']}; {row['interface']}"}
        | {"Our time": duration(row["warm (ms)"] / 1e3), "Fastest peer": peer}
        | {"Its time over ours": number(ratio)}
        for ratio, peer, row in compared[:count]
    ]
    return answer(words, table(shown))


def registrations() -> Markdown:
    """Single calls of the verbs that register."""
    rows = [
        row
        for row in rows_of("speed", interface="function")
        if row["feature"].startswith(("register", "track"))
    ]
    usual = times(next(row for row in rows if row["feature"] == "register, far"))
    words = (
        f"**With the default search, a registration to one X-ray of the chest takes "
        f"{usual['Later calls']}**, after a first call of {usual['First call']}."
    )
    for row in [row for row in rows if "xvr" in row][:1]:
        cold = row["xvr" + COLD]
        words += (
            f" From a near start, xvr takes {number(row['xvr'])} times as long as we do, or "
            f"{number(cold)} times if our compiling is counted. It ran without its network."
        )
    return answer(words, table(list(map(times, rows))))


def new_patients() -> Markdown:
    """The waits, with compiling."""
    waits = {row["task"]: row["seconds"] for row in rows_of("new_patients") if "seconds" in row}

    def spanning(start: str) -> str:
        return span(wait for task, wait in waits.items() if task.startswith(start))

    words = (
        f"**The first patient takes {duration(waits['first register, default search'])}, and "
        f"another one takes {spanning('another patient')} s.** The command line keeps its programs "
        f"on disk, so after one run a whole command on a new patient takes "
        f"{spanning('command line')} s."
    )
    figure, (ax,) = panels(waits)
    bars = ax.barh(range(len(waits)), list(waits.values()), 0.65, color=BLUE)
    ax.bar_label(bars, list(map(duration, waits.values())), padding=3)
    ax.margins(x=0.1)
    ax.set_xlabel("Seconds, with compiling")
    return answer(words, chart(figure, "The wait for the first patient and for later ones"))


def failed_search() -> Markdown:
    """The cost of a search that finds nothing."""
    rows = rows_of("failed_search")
    if not rows:
        return answer("This has not been recorded.")
    ratios = span(values(rows, "failure over success"))
    words = f"**A search that finds nothing takes {ratios} times as long as one that succeeds.**"
    return answer(words, table([{c[0].upper() + c[1:]: row[c] for c in row} for row in rows]))


def gpu() -> Markdown:
    """What `accelerator.py` found, if it has run."""
    checks, rows = rows_of("accelerator_checks"), rows_of("accelerator")
    if not checks and not rows:
        return answer(
            "**Nothing has run on a GPU**, so neither the values nor the speed are known there. "
            "`benchmarks/accelerator.py` measures both, and needs no data."
        )
    name = "accelerator" if rows else "accelerator_checks"
    words = [f"`benchmarks/accelerator.py` ran on {hardware_of(name)}."]
    if differences := values(checks, "from the CPU's"):
        words.append(
            f"In {len(differences)} checks of values and gradients, the largest difference from "
            f"the CPU's result is {number(100 * max(differences))}% of the largest value."
        )
    else:
        words.append("No value was checked against the CPU's.")
    for column, peer in (("nanodrr", "nanodrr"), ("nanodrr's graph", "nanodrr's CUDA graph")):
        if ratios := values(rows, column):
            words.append(f"**jaxfluoro runs at {span(ratios)} times the speed of {peer}.**")
    if not values(rows, "nanodrr"):
        words.append("No peer was timed.")
    failed = [f"{row['feature']} ({row['failed']})" for row in checks + rows if "failed" in row]
    words.append(f"**These failed:** {'; '.join(failed)}." if failed else "No row failed.")
    shown = [
        times(row)
        | ({"nanodrr's time over ours": number(row["nanodrr"])} if "nanodrr" in row else {})
        for row in rows
        if "warm (ms)" in row
    ]
    return answer(" ".join(words), table(shown) if shown else "")
