"""Putting a report on disk. It replaces an earlier report, and nothing else."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from rondo.checkpoint.paths import as_location
from rondo.errors import ConfigError
from rondo.reporting.report.charts import Chart, TrainingCharts
from rondo.reporting.report.drawing import draw, texts_of
from rondo.reporting.report.fonts import Fonts
from rondo.reporting.report.groups import group_runs
from rondo.reporting.report.page import Picture, pictures_in, render_page
from rondo.reporting.report.ranking import rank
from rondo.reporting.report.runs import has_runs, log_warnings, read_runs
from rondo.reporting.report.score_charts import score_charts
from rondo.reporting.report.sweep_charts import sweep_charts
from rondo.reporting.report.tournament_charts import tournament_charts
from rondo.reporting.run_folder import local_path, replace_file, writing_to
from rondo.reporting.tournaments import TOURNAMENTS_FILE

_PAGE_FILE = "report.html"


def write_report(
    paths: Sequence[str | Path], out: Path, steps: float | None = None, metric: str | None = None
) -> tuple[Path, list[Path]]:
    """Write a report of the runs and tournaments at `paths`, and return the page and its PNGs.

    `steps` and `metric` are as for `rank`.
    """
    page, folder = _output_paths(local_path(out, "A report"))
    with_tournaments = [path for path in paths if (as_location(path) / TOURNAMENTS_FILE).exists()]
    paths = [path for path in paths if path not in with_tournaments or has_runs(as_location(path))]
    runs = read_runs(paths) if paths else []
    groups = group_runs(runs)
    ranking, charts = None, list[Chart]()
    if runs:
        ranking = rank(groups, steps, metric)
        charts = [*TrainingCharts(groups), *sweep_charts(groups), *score_charts(ranking)]
    charts += tournament_charts(map(as_location, [*with_tournaments, *(run.path for run in runs)]))
    if not charts:
        raise ConfigError("There is nothing to chart: the logs hold no return, loss or speed.")
    names = _file_names(charts)
    with writing_to(page):
        earlier = _earlier_pictures(page, [folder / name for name in names])
        folder.mkdir(parents=True, exist_ok=True)
    log_warnings(runs)
    fonts = Fonts(text for chart in charts for text in texts_of(chart))
    pictures = []
    for chart, name in zip(charts, names, strict=True):
        spelt = {text: fonts.spell(text) for text in texts_of(chart)}
        respelt = {text: spelling for text, spelling in spelt.items() if spelling != text}
        pictures.append(Picture(chart, name, draw(chart, fonts), respelt))
    # The page comes first: it is the record of which PNGs a later report may replace.
    replace_file(page, render_page(groups, ranking, pictures))
    for picture in pictures:
        replace_file(folder / picture.file_name, picture.png)
    with writing_to(folder):
        for stale in earlier - set(names):
            (folder / stale).unlink(missing_ok=True)
    return page, [folder / name for name in names]


def _output_paths(out: Path) -> tuple[Path, Path]:
    """The page, and the folder of the PNGs."""
    if out.suffix.lower() in (".html", ".htm") and not out.is_dir():
        return out, out.with_name(f"{out.stem}-figures")
    if out.exists() and not out.is_dir():
        raise ConfigError(
            f"{out} is a file, and is left as it is. --out takes a folder or a .html."
        )
    return out / _PAGE_FILE, out


def _earlier_pictures(page: Path, wanted: Sequence[Path]) -> set[str]:
    """The names of an earlier report's PNGs. Any other file that is in the way is an error."""
    earlier = pictures_in(page.read_bytes()) if page.exists() else set()
    foreign = [page] if earlier is None else [p for p in wanted if p.name not in earlier]
    if obstacle := next(filter(Path.exists, foreign), None):
        raise ConfigError(
            f"{obstacle} is not part of an earlier report, and is left as it is. Move it, or "
            "choose another --out."
        )
    return earlier or set()


def _file_names(charts: Sequence[Chart]) -> list[str]:
    """Names that every file system takes, whatever the policies and keys are called."""
    names: list[str] = []
    for chart in charts:
        stem = "-".join(re.findall("[a-z0-9]+", chart.title.lower()))[:80] or "chart"
        options = (f"{stem}.png" if number == 1 else f"{stem}-{number}.png" for number in count(1))
        names.append(next(name for name in options if name not in names))
    return names
