"""The answers about fuzzy segmentation, and about finding instruments."""

from IPython.display import Markdown

from .results import grouped, number, rows_of, span, values
from .show import answer, chart, dots, panels, table


def real() -> Markdown:
    """The bone map of the scouts."""
    rows = rows_of("segmentation_scouts")
    words = (
        f"**The bone map correlates with the CT's bone thickness at "
        f"{span(values(rows, 'bone map'))}**, where the X-ray itself does at "
        f"{span(values(rows, 'plain X-ray'))}. Its mean error is "
        f"{span(values(rows, 'bone error (mm)'))} mm of bone."
    )
    shown = [
        {"Scout": row["scout"], "Pose at which it learned": row["pose of learning"]}
        | {"Ok": row["ok"], "Correlation of the bone map": row["bone map"]}
        | {"Of the X-ray itself": row["plain X-ray"], "Error (mm)": row["bone error (mm)"]}
        for row in rows
    ]
    return answer(words, table(shown))


def simulated() -> Markdown:
    """The bone map of simulated X-rays, and the paper's score on DRRs."""
    rows, sweep = rows_of("segmentation_xrays"), rows_of("segmentation_sweep")
    words = (
        f"**The bone map correlates with the true bone thickness at "
        f"{span(values(rows, 'bone map'))}** on average, and at "
        f"{number(min(values(rows, 'worst case')))} in the worst case. If it is learned once for "
        f"a whole range of C-arm angles, those figures are "
        f"{span(values(sweep, 'bone map'))} and {number(min(values(sweep, 'worst view')))}."
    )
    names = {"bone map": "bone map", "worst case": "its worst case", "plain X-ray": "X-ray itself"}
    figure, (ax,) = panels(f"{row['CT']}, view {row['view']}" for row in rows)
    dots(ax, {label: values(rows, column) for column, label in names.items()})
    ax.set_xlim(min(0, ax.get_xlim()[0]), 1)
    ax.set_xlabel("Correlation with the true bone thickness")
    methods = grouped(rows_of("segmentation_table", range="close"), "method")
    paper = methods["neighbors"][0]["paper top-1 / top-2 %"].partition(" /")[0]
    top = (
        "Russakoff et al. count the pixels of a DRR whose most probable path through the tissues "
        "is the best one available (*top-1*). On views close to the training views, their method "
        f"gets {span(values(methods['neighbors'], 'top-1 %'))}% here, and they report {paper}% on "
        f"their own CT. Our network gets {span(values(methods['context'], 'top-1 %'), 3)}%."
    )
    return answer(words, chart(figure, "Correlations with the true bone thickness"), top)


def instruments() -> Markdown:
    """`find_foreign` at a pose that is slightly off."""
    rows = rows_of("foreign", pose="off")
    scored = [row for row in rows if "metal found (%)" in row]
    clean = [row for row in rows if row["set"].startswith("clean")]
    scouts = [row for row in rows if "scout" in row["set"]]
    words = (
        f"**`find_foreign` marks {span(values(scored, 'metal found (%)'))}% of the instruments' "
        f"pixels**, with a Dice overlap of {span(values(scored, 'Dice'))}. In simulated X-rays "
        f"with no instrument it marks {span(values(clean, 'marked (%)'))}% of the pixels. No real "
        f"instrument has been scored; in real scouts, which show none, it marks "
        f"{span(values(scouts, 'marked (%)'))}%."
    )
    names = {"set": "X-rays", "fitted": "Used for tuning", "Dice": "Dice"}
    names |= {"metal found (%)": "Pixels found (%)", "wire found (%)": "Wire length found (%)"}
    shown = [{label: row.get(column, "") for column, label in names.items()} for row in scored]
    return answer(words, table(shown))
