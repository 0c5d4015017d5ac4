"""`rondo report`, and the sweeps that `rondo evaluate` stores for it."""

import base64
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from rondo.reporting.json_lines import append_rows
from rondo.reporting.report.charts import Chart, Line, TrainingCharts
from rondo.reporting.report.curves import band_over
from rondo.reporting.report.drawing import _scale_x, _scale_y, draw, texts_of
from rondo.reporting.report.fonts import Fonts
from rondo.reporting.report.groups import group_runs
from rondo.reporting.report.ranking import rank
from rondo.reporting.report.runs import RETURN, read_runs
from rondo.reporting.report.score_charts import score_charts
from rondo.reporting.report.sweep_charts import sweep_charts
from rondo.reporting.sweeps import SWEEPS_FILE, SweepRow
from tests.checkpoint.helpers import Dial, contents
from tests.support import PPO

pytestmark = pytest.mark.usefixtures("run")


def write_run(name, returns, extras=None, **settings):
    """A log with ten steps an iteration. A return is a number, None, or a dict by policy."""
    Path(name).mkdir(parents=True)
    config = {"algorithm": "PPO", "env": "Maze", "lr": 0.1, "seed": 0} | settings
    Path(name, "config.yaml").write_text(json.dumps(config))
    with Path(name, "metrics.jsonl").open("w") as log:
        for number, value in enumerate(returns, 1):
            by_policy = value if isinstance(value, dict) else {}
            result = {
                "training_iteration": number,
                "num_env_steps_sampled_lifetime": 10 * number,
                "env_runners": {
                    "episode_return_mean": sum(by_policy.values()) if by_policy else value,
                    "module_episode_returns_mean": by_policy,
                    "num_env_steps_sampled": 10,
                },
            }
            print(json.dumps(result | (extras or {}).get(number, {})), file=log)


def charts_of(*names):
    groups = group_runs(read_runs([Path(name) for name in names]))
    return {chart.title: chart for chart in [*TrainingCharts(groups), *sweep_charts(groups)]}


def labels(chart):
    return [line.label for line in chart.lines]


class Page(HTMLParser):
    def __init__(self, path="report/report.html"):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def trained():
    with PPO.config(Dial, env_config={"length": 2}, evaluation_interval=2).build() as algo:
        algo.fit(iterations=2, out="run", progress=False)
        algo.reconfigure({"env_config.pay": 3.0})
        algo.fit(iterations=4, out="run", progress=False)


def test_a_real_run_makes_a_self_contained_page(run, trained):
    assert run("evaluate run --episodes 2 --sweep pay=2,1")[0] == 0
    before = contents("run")
    assert run("report run")[0] == 0
    charts, page, pngs = charts_of("run"), Page(), list(Path("report").glob("*.png"))
    assert charts.keys() >= {"Training return", "Evaluation return", "total_loss", "Speed"}
    assert charts["Evaluation return"].lines[0].band.mean.tolist() == [2, 6]
    assert [mark[:2] for mark in charts["total_loss"].marks] == [(48, "pay → 3")]
    sweep = charts["Sweep of pay: return"].lines[0].band
    assert (sweep.x.tolist(), sweep.mean.tolist()) == ([1, 2], [2, 4])
    embedded = {f"data:image/png;base64,{base64.b64encode(p.read_bytes()).decode()}" for p in pngs}
    assert {link for link in page.links if not link.startswith("#")} == embedded
    assert (len(pngs), "env_config.pay" in page.text, contents("run")) == (
        len(charts),
        True,
        before,
    )


def test_sweeps_add_up_and_a_repeated_point_counts_once(run, trained):
    run("evaluate run --episodes 1 --sweep pay=1,2 --sweep length=1,3")
    with Path("run/sweeps.jsonl").open("a") as file:
        file.write('{"checkpoint": "cut sh')
    run("evaluate run --episodes 2 --sweep pay=2,4 --sweep length=3")
    run("evaluate run/best --episodes 1 --sweep extra=a,null --set env_config.pay=5")
    charts = charts_of("run")
    grid, named = charts["Sweep of pay and length: return"], charts["Sweep of extra: return"]
    assert labels(grid) == ["length=1, iteration 4", "length=3, iteration 4"]
    assert [line.band.mean.tolist() for line in grid.lines] == [[1, 2], [3, 6, 12]]
    assert (named.ticks, labels(named)) == (
        ["a", "None"],
        ["best, env_config.pay=5, iteration 4"],
    )
    assert draw(named, Fonts([])).startswith(b"\x89PNG")


def test_a_sweep_that_cannot_be_stored_is_still_printed(run, trained, caplog):
    shutil.copytree("run/best", "alone/best")
    before = contents(".")
    assert run("evaluate alone/best --episodes 1 --sweep pay=1")[0] == 0
    Path("run/sweeps.jsonl").mkdir()  # Unlike permissions, this stops root too.
    code, table, _ = run("evaluate run --episodes 1 --sweep pay=7")
    assert (code, "14.00" in table, "lack this sweep" in caplog.text) == (0, True, True)
    assert contents(".") == before


def test_seeds_share_a_band_and_no_run_is_extended():
    write_run("runs/a", [None, 1, 2, 3], seed=1)
    write_run("runs/b", [None, 3, 8], seed=2)
    write_run("runs/deep/c", [5], lr=0.5)
    chart = charts_of("runs", "runs/a")["Training return"]
    assert labels(chart) == ["lr=0.1 (2 runs)", "lr=0.5"]
    assert [part.tolist() for part in chart.lines[0].band] == [
        *([20, 30, 40], [2, 5, 3], [1, 2, 3], [3, 8, 3]),
        [True, True, False],
    ]


def test_sweeps_of_seeds_share_a_band_though_they_stopped_apart():
    for seed, iteration, returns in (1, 5, [1, 3]), (2, 7, [6]):
        write_run(f"runs/{seed}", [1], seed=seed)
        row = SweepRow(
            checkpoint=f"checkpoints/{iteration:06}",
            training_iteration=iteration,
            seed=0,
            explore=False,
            overrides={},
            env_config={"g": 9},
            episode_returns=returns,
            episode_lengths=[1] * len(returns),
            module_episode_returns={"a": returns, f"only_in_{seed}": [0]},
        )
        append_rows(Path("runs", str(seed), SWEEPS_FILE), [row])
    charts = charts_of("runs")
    (line,) = charts["Sweep of g: return of a"].lines
    assert line.label == "iterations 5 to 7 (2 runs)"
    assert [part.tolist() for part in line.band[:4]] == [[9], [4], [2], [6]]
    assert charts["Sweep of g: return of only_in_2"].lines[0].band.mean.tolist() == [0]


def test_labels_say_what_differs():
    write_run("a", [1])
    write_run("b", [1, 2], {2: {"changes": {"lr": [0.5, 0.1], "seed": [3, 0]}}})
    write_run("c", [1], algorithm="DQN", n_step=3)
    write_run("d", [1])
    Path("d/config.yaml").unlink()
    expected = ["PPO, lr=0.1", "PPO, lr=0.5 → 0.1", "DQN", "d"]
    assert labels(charts_of(*"abcd")["Training return"]) == expected


def test_policies_that_join_midway_and_crowds_of_them():
    write_run("joins", [{"a": 1}, {"a": 2, "b": 7}])
    lines = charts_of("joins")["Training return by policy"].lines
    assert [(line.label, line.band.x.tolist()) for line in lines] == [
        ("a", [10, 20]),
        ("b", [20]),
    ]
    write_run("crowd", [{f"p{i}": i for i in range(100)}], {1: {"learners": {"p99": {"lr": 1}}}})
    _, first, *_, last = charts_of("crowd").values()
    assert (labels(first)[0], last.note[:7]) == ("p99", "4 more ")


def test_an_offline_run_has_losses_over_rows():
    learnt = {n: {"learners": {"p": {"total_loss": loss}}} for n, loss in [(1, None), (2, 0.5)]}
    write_run("bc", [None, None], learnt, env=None, input_="expert-v0")
    (chart,) = charts_of("bc").values()
    assert (chart.title, chart.x_label) == ("total_loss", "dataset rows")
    assert chart.lines[0].band.x.tolist() == [20]


def test_a_long_run_is_thinned_and_keeps_its_ends():
    write_run("long", range(1, 5001))
    band = charts_of("long")["Training return"].lines[0].band
    assert (len(band.x), band.x[0], band.x[-1]) == (500, 10, 50000)
    np.testing.assert_allclose(band.mean, np.arange(5.5, 5000, 10))


def test_a_half_written_last_line_is_no_fault_but_damage_is_told(run, caplog):
    write_run("live", [1, float("nan"), 3])
    write_run("starting", [])
    log = Path("live/metrics.jsonl")
    log.write_bytes(log.read_bytes() + b'{"training_iteration": 4, "na\xc3')
    assert read_runs([Path("live")])[0].warnings == []
    log.write_bytes(b"[]\n" + log.read_bytes())
    assert charts_of("live")["Training return"].lines[0].band.mean.tolist() == [1, 3]
    assert run("report live starting")[0] == 0
    for told in caplog.text, Page().text:
        assert "left out (1)" in told and "starting has no results" in told


def test_tunes_trials_are_runs_with_their_custom_metrics():
    runs = read_runs([Path(__file__).parents[1] / "fixtures/tune"])
    groups = group_runs(runs)  # The trials' parameters hold a function's address.
    assert [(group.label, len(group.runs)) for group in groups] == [
        ("lr=1e-05", 2),
        ("lr=0.001", 1),
    ]
    charts = list(TrainingCharts(groups))
    (custom,) = [chart for chart in charts if chart.section == "Custom metrics"]
    assert (custom.title, custom.lines[0].band.mean.tolist()) == ("mine", [1, 16])
    assert charts[0].lines[0].band.x.tolist() == [256, 512]
    assert runs[0].last(RETURN) == pytest.approx(17.526, abs=1e-3)


def test_a_trial_that_went_back_to_a_checkpoint_counts_each_step_once():
    write_run("trial", [1, 2, 3, 7, 8], {4: AGAIN[2], 5: AGAIN[3]})
    Path("trial/metrics.jsonl").rename("trial/result.json")
    Path("trial/config.yaml").rename("trial/params.json")
    assert charts_of("trial")["Training return"].lines[0].band.mean.tolist() == [1, 7, 8]


AGAIN = {n: {"training_iteration": n, "num_env_steps_sampled_lifetime": 10 * n} for n in (2, 3)}


def test_a_real_runs_custom_metrics_are_charted_and_nothing_else_is_taken_for_one():
    def at_the_end(metrics_logger):
        metrics_logger.log_value(("stock", "left"), 3)

    def after(result):
        result["mine"] = 5

    hooks = {"callbacks_on_episode_end": at_the_end, "callbacks_on_train_result": after}
    with PPO.config(Dial, evaluation_interval=1, **hooks).build() as algo:
        algo.fit(iterations=1, out="run", progress=False)
    custom = [chart for chart in charts_of("run").values() if chart.section == "Custom metrics"]
    assert {chart.title: chart.lines[0].band.mean.tolist() for chart in custom} == {
        "env_runners/stock/left": [3],
        "evaluation/env_runners/stock/left": [3],
        "mine": [5],
    }


def test_the_page_has_the_ranking_and_each_runs_diagnostics_as_text(run):
    found = {n: {"diagnostics": [{"code": "<i>", "message": f"<b>lr</b> {n}"}]} for n in (2, 3)}
    write_run("a", [1, 2, 3, 4], found, algorithm="<u>")
    write_run("b", [1, 2, 9])
    assert run("report a b --steps 25")[0] == 0
    page = Page()
    words = " ".join(page.text.split())
    assert "a <i> 20 30 <b>lr</b> 3" in words
    assert "at 25 steps" in words and "1 PPO 1 5.5 - - 2 <u> 1 2.5 - too few seeds" in words
    assert not page.tags & {"b", "i", "u"}


@pytest.mark.parametrize(
    ("y_label", "curves", "scale"),
    [
        ("", [[1e4, 100, 1, 1, 1]], "log"),
        ("", [[3, 2, 1], [3e3, 2e3, 1e3]], "log"),
        ("", [[0, 0, 0, 1], [0, 0, 0, 0]], "linear"),
        ("", [[0, 0]], "linear"),
        ("mean return", [[-1e5, -50, -20, -10]], "symlog"),
        ("mean return", [[0.1, 0.2, 0.1], [10, 400, 500]], "linear"),
    ],
)
def test_an_axis_is_logarithmic_where_large_values_would_hide_the_rest(y_label, curves, scale):
    lines = [Line("", band_over(np.arange(len(y)), np.array([y], float)), 0) for y in curves]
    _scale_y(axes := Figure().add_subplot(), Chart("", "", "", y_label, lines))
    assert (axes.get_yscale(), "log" in axes.get_ylabel()) == (scale, scale != "linear")


@pytest.mark.parametrize(
    ("values", "scale"),
    [([1e-5, 1e-4, 1e-3], "log"), ([0, 1e-3, 1e-2, 1], "symlog"), ([1, 50, 100], "linear")],
)
def test_the_score_is_charted_against_a_swept_number(values, scale):
    for place, value in enumerate(values):
        write_run(f"runs/{place}", [-place], lr=value)
    (chart,) = score_charts(rank(group_runs(read_runs(["runs"]))))
    _scale_x(axes := Figure().add_subplot(), chart, Fonts([]))
    band = chart.lines[0].band
    assert (band.x.tolist(), band.mean[:2].tolist(), axes.get_xscale()) == (values, [0, -1], scale)


NAMES = ["<script>alert(1)</script>", r"$\nope$", "_hidden", "../up", "猫\U0010fffd", '"q&']


def test_names_stay_text(run, monkeypatch, recwarn):
    def spy(figure, *arguments, save=Figure.savefig, **options):
        drawn.extend(text.get_text() for text in figure.legends[0].get_texts())
        save(figure, *arguments, **options)

    drawn = []
    monkeypatch.setattr(Figure, "savefig", spy)
    changes = {1: {"changes": {f"env_config.{NAMES[1]}": [NAMES[0], NAMES[1]]}}}
    write_run("<b>", [dict.fromkeys(NAMES, 1)], changes, algorithm="_x", env=NAMES[0])
    assert run("report <b>")[0] == 0
    page = Page()
    assert not page.tags & {"script", "b"}
    assert all(name in page.text for name in ("<b>", NAMES[0], NAMES[1], NAMES[4]))
    assert {"_x", *NAMES[:4]} <= set(drawn)
    assert any(label.endswith(r"\U0010fffd") for label in drawn)
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


def test_file_names_are_safe_and_distinct_and_stale_ones_go(run):
    write_run("a", [dict.fromkeys(["../猫", "犬/"], 1)])
    write_run("b", [1], lr=1)
    Path("out").mkdir()
    Path("out/mine.png").write_text("mine")
    assert run("report a b --out out")[0] == 0
    kept = {"mine.png", "report.html", "training-return.png"}
    by_policy = {"training-return-of.png", "training-return-of-2.png", "score-by-lr.png"}
    assert {path.name for path in Path("out").iterdir()} == kept | by_policy
    assert run("report b --out out")[0] == 0
    assert {path.name for path in Path("out").iterdir()} == kept
    assert run("report b --out new/week.html")[0] == 0
    assert set(map(str, contents("new"))) == {
        "new/week.html",
        "new/week-figures/training-return.png",
    }


def test_lettering_leaves_drawable_text_alone():
    write_run("a", [1], algorithm="Жук λ")
    chart = charts_of("a")["Training return"]
    assert Fonts([*texts_of(chart), "\n"]).spell("Жук λ\n") == r"Жук λ\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("nowhere", "does not exist"),
        ("good empty", "empty is not a run folder"),
        ("good/config.yaml", "Name the run that it is part of"),
        ("starting", "nothing to chart"),
        ("good --out notes.txt", "left as it is"),
        ("good --out notes.txt/sub", "Cannot write"),
        ("good --out mine.html", "left as it is"),
        ("good --out .", "training-return.png is not part of an earlier report"),
    ],
)
def test_a_mistake_exits_with_2_and_changes_nothing(run, line, words):
    write_run("good", [1])
    write_run("starting", [])
    Path("empty").mkdir()
    for name in "notes.txt", "mine.html", "training-return.png":
        Path(name).write_text("mine")
    before = contents(".")
    code, _, errors = run(f"report {line}")
    assert (code, words in errors, contents(".")) == (2, True, before), errors
