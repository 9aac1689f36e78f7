"""The report: one HTML file that needs no network and holds no script."""

import io
import re
import warnings
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from iswerm import __version__
from iswerm.files import PathLike, replacing
from iswerm.report.plots import MOST_INTERVALS, estimates_of, figures_of, followed, shown_estimates
from iswerm.report.style import styled
from iswerm.results.diagnosis import Diagnosis
from iswerm.results.estimate import listed, remarks, spoken, table_of
from iswerm.results.learned import Learned
from iswerm.results.table import cell, number, printable


def write_report(
    result: Any, path: PathLike, command: str | None = None, diagnosis: Diagnosis | None = None
) -> None:
    learned = result if isinstance(result, Learned) else None
    makers, estimates = figures_of(result), estimates_of(result)
    if diagnosis is not None:
        makers |= figures_of(diagnosis)
    elif learned is not None or isinstance(result, Diagnosis):
        diagnosis = result if learned is None else learned.diagnosis
    with styled(), warnings.catch_warnings():
        # The browser draws the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figures = {kind: _inline(make(), kind) for kind, make in makers.items()}
    main = learned.gain if learned else next(iter(estimates), None)
    notes = [*(learned.notes if learned else ()), *(diagnosis.notes if diagnosis else ())]
    said = [] if learned else "".join(remarks(estimates)).splitlines()
    said += [note.message for note in notes if note.code != "tree_search"]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "number": number,
        "cell": cell,
        "printable": printable,
        "listed": listed,
        "spoken": spoken,
        "count": "{:,.0f}".format,
    }
    template = files("iswerm.report").joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        headline=result.headline().split("\n"),
        learned=learned,
        main=main,
        estimates=estimates,
        shown=table_of(shown_estimates(estimates)) if estimates[MOST_INTERVALS:] else None,
        table=(table_of(estimates) if learned else result.table()) if estimates else None,
        followed=followed(result),
        figures=figures,
        diagnosis=diagnosis,
        notes=list(dict.fromkeys(line.removeprefix("Note: ") for line in said)),
        source=learned or result.source,
        command=command or (learned and f"{learned.call}.report('report.html')"),
        version=__version__,
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


def _inline(figure: Figure, kind: str) -> Markup:
    """Matplotlib escapes the text in its SVG. The page's style sheet sets the size and the font."""
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    opening, body = text.getvalue().partition("<svg")[2].split(">", 1)
    box = re.findall(r'viewBox="[^"]*"', opening)[0]
    body = re.sub(r'<g id="[^"]*"|(?s:<style.*?</style>)', lambda m: "<g" * (m[0][1] == "g"), body)
    rules = "stroke-linejoin: round"
    return Markup(f'<svg {box} role="img" aria-label="Plot: {kind}" style="{rules}">{body}')
