"""What a report shows of tournaments: the win rates as a matrix, and the ratings."""

from collections.abc import Iterable, Iterator

import numpy as np

from rondo.checkpoint.paths import Location
from rondo.errors import logger
from rondo.reporting.json_lines import read_rows
from rondo.reporting.report.charts import MOST_CHARTS, Chart, Line
from rondo.reporting.report.curves import Band
from rondo.reporting.tournaments import TOURNAMENTS_FILE, Tournament


def tournament_charts(folders: Iterable[Location]) -> Iterator[Chart]:
    """Two charts for each of the latest tournaments that are stored in these folders."""
    found: list[Tournament] = []
    for folder in folders:
        rows, unreadable = read_rows(folder / TOURNAMENTS_FILE, Tournament)
        for row in rows:
            if row not in found:
                found.append(row)
        if unreadable:
            logger.warning("Unreadable lines of %s are left out.", folder / TOURNAMENTS_FILE)
    for played in found[-MOST_CHARTS:]:
        table = played.table()
        names, note = list(table["ratings"]), f"{played.episodes:,} games for each pair."
        rates = [[table["win_rates"][one].get(other, np.nan) for other in names] for one in names]
        title, cells = f"Win rates in {played.env}", np.array(rates)
        yield Chart("Tournaments", title, "against", "", [], ticks=names, note=note, cells=cells)
        ratings, ends = (np.array(list(table[key].values())) for key in ("ratings", "intervals"))
        band = Band(np.arange(len(names)), ratings, ends[:, 0], ends[:, 1], np.isfinite(ratings))
        lines, title = [Line("Rating, with its 95% interval", band, 0)], f"Ratings in {played.env}"
        yield Chart("Tournaments", title, "", "Elo", lines, ticks=names)
