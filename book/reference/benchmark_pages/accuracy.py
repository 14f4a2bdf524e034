"""The answers about a registration's error: first on real X-rays, then on simulated ones."""

from IPython.display import Markdown

from .results import Row, grouped, number, rows_of, span, total, values
from .show import answer, table

STARTS = {
    "near": "near: 5°, 10 mm",
    "far": "far: 20°, 40 mm",
    "wide": "wide: 45°, 75 mm",
    "none": "no start",
    "clicks": "three clicks",
}


def knee() -> Markdown:
    """Implants, against another group's track."""
    rows = rows_of("knee")
    (both,) = rows_of("knee", task="femur, biplane, no start")
    single = [row for row in rows if row["task"].startswith("femur, camera")]
    missed = sum(max(0, row["ok"] - row["within 2 mm"]) for row in single)
    words = (
        f"**With two views and no start, the femoral implant lands a median of "
        f"{number(both['median (mm)'])} mm from the reference**, and within 2 mm in "
        f"{both['within 2 mm']} of {both['frames']} frames. With one view, it is within 2 mm in "
        f"{total(single, 'within 2 mm')} of {total(single, 'frames')} frames, and the worst is "
        f"{number(max(values(single, 'worst (mm)')), 3)} mm off. Of those frames, "
        f"{total(single, 'ok')} are marked ok"
        + (f", and at least {missed} of these are 2 mm or more off." if missed else ".")
    )
    columns = "task", "frames", "ok", "within 2 mm", "median (mm)", "worst (mm)"
    return answer(words, table([{c.capitalize(): row[c] for c in columns} for row in rows]))


def wrist() -> Markdown:
    """One bone from one view and from two, and three bones together."""
    rows, both = rows_of("wrist"), rows_of("wrist", cameras="1 and 2")
    single = [row for row in rows if row not in both]
    bones = [row for row in rows_of("wrist_bones") if "three bones" in row["task"]]
    words = (
        f"**With two views, {total(both, 'within 0.5 mm, of 10')} of {10 * len(both)} starts end "
        f"within 0.5 mm of the same pose. One view ends a median of "
        f"{span(values(single, 'median (mm)'))} mm from that pose across the beam, and "
        f"{span(values(single, 'median mTRE (mm)'))} mm from it if the depth is counted.** With "
        f"three bones registered together in two views, {total(bones, 'ok and within 0.5 mm')} "
        f"of {total(bones, 'trials')} starts are ok and agree within 0.5 mm."
    )
    shown = [
        {"Frame": row["frame"], "Cameras": row["cameras"], "Ok, of 10": row["ok"]}
        | {"Median mRPD (mm)": number(row["median (mm)"]) if row in single else ""}
        | {"Median mTRE (mm)": number(row["median mTRE (mm)"])}
        for row in rows
    ]
    return answer(words, table(shown))


def starts() -> Markdown:
    """Successes and errors by the distance of the start."""
    rows = rows_of("registration")

    def successes(rows: list[Row]) -> str:
        return f"{total(rows, 'succeed')} of {total(rows, 'cases')}"

    far, wide, none = (rows_of("registration", start=start) for start in ("far", "wide", "none"))
    one, two = (
        span(values(rows_of("registration", views=views), "median mTRE (mm)")) for views in (1, 2)
    )
    new = rows_of("new_views")
    words = (
        f"**The default search succeeds in {successes(far)} cases from a far start.** A wider "
        f"search succeeds in {successes(wide)} from a wide start, and with no start "
        f"{successes(none)} succeed. The median mTRE is {two} mm with two views, and {one} mm with "
        f"one. On views of the lumbar CT from any side, which the search was not tuned to, "
        f"{total(new, 'successes, of 20')} of {20 * len(new)} wide starts succeed with one view."
    )
    shown = [
        {"Start": STARTS.get(start, start), "Views": views, "Successes": successes(group)}
        | {f"Median {e} (mm)": span(values(group, f"median {e} (mm)")) for e in ("mRPD", "mTRE")}
        | {"Wrong but ok": total(group, "wrong but ok")}
        for (start, views), group in grouped(rows, "start", "views").items()
    ]
    return answer(words, table(shown))


def rough_cameras() -> Markdown:
    """Cameras from a header, and starts from clicks."""

    def within(rows: list[Row]) -> str:
        return f"{total(rows, 'within 1 mm, of 20')} of {20 * len(rows)}"

    rough = rows_of("rough_starts", cameras="nominal")
    words = (
        f"**With rough cameras, {within(rough)} cases are triangulated within 1 mm**, with medians "
        f"of {span(values(rough, 'median error (mm)'))} mm. That takes "
        f"{span(values(rough, 'time over exact'))} times as long as with exact cameras."
    )
    shown = [
        {"Cameras": "rough" if cameras == "nominal" else cameras}
        | {"Start": STARTS.get(start, start), "Within 1 mm": within(group)}
        | {"Median error (mm)": span(values(group, "median error (mm)"))}
        | {"Wrong but ok": total(group, "wrong but ok")}
        for (cameras, start), group in grouped(rows_of("rough_starts"), "cameras", "start").items()
    ]
    return answer(words, table(shown))


def bent_spines() -> Markdown:
    """Each vertebra's own pose."""
    rows = rows_of("bent_spines")
    words = (
        f"**`register_bodies` places a vertebra within 2 mm in {total(rows, 'right')} of "
        f"{total(rows, 'vertebrae')} trials**, with medians of {span(values(rows, 'median (mm)'))} "
        f"mm. It marks {total(rows, 'right and ok')} right poses and "
        f"{total(rows, 'ok but wrong')} wrong ones as ok."
    )
    names = {"set": "Spine and condition", "ok but wrong": "Wrong but ok"}
    columns = "set", "vertebrae", "right", "right and ok", "ok but wrong", "median (mm)"
    shown = [{names.get(c) or c.capitalize(): row[c] for c in columns} for row in rows]
    return answer(words, table(shown))


def projector() -> Markdown:
    """DRRs against a finely sampled reference."""
    rows = rows_of("projector_accuracy")

    def percents(rows: list[Row], column: str) -> str:
        return span(100 * error for error in values(rows, column))

    words = (
        f"**The root-mean-square (RMS) error is {percents(rows, 'RMS error')}% of the brightest "
        f"pixel**, and the largest error is {number(100 * max(values(rows, 'largest error')))}%."
    )
    shown = [
        {"View": view, "RMS error (%)": percents(group, "RMS error")}
        | {"Largest error (%)": percents(group, "largest error")}
        for view, group in grouped(rows, "view").items()
    ]
    return answer(words, table(shown))
