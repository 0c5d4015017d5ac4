import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from rondo import ConfigError
from rondo.config.inputs import data_source
from rondo.maths.trees import leaves
from rondo.offline.files import database
from rondo.offline.forms import Codec
from rondo.offline.tables import announce, read_table

COLUMNS = {
    "eps_id": "customer",
    "t": "day",
    "obs": ["stock", "region", "is open"],
    "actions": "offer",
    "rewards": "profit",
    "action_prob": "propensity",
}
CLEAN = """customer,day,stock,region,is open,offer,profit,propensity
b,10,4.5,south,false,none,-1,0.25
a,2,2,north,true,coupon,20.5,0.5
b,9,3,north,true,call,30,1
a,1,1,south,false,none,10,0.125
"""


def arrays(log):
    parts = log.obs, log.actions, log.rewards, log.starts, log.terminated, log.log_probs
    return [leaf.tolist() for leaf in leaves(parts)], log.form.labels


def read_source(source, columns=COLUMNS, action_space=None):
    known = None, action_space and Codec((), action_space)
    return read_table(data_source(source), columns, known, translates=True)


@pytest.fixture
def read(tmp_path):
    def read(text, columns=COLUMNS, name="log.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_source(tmp_path / name, columns, **options)

    return read


def days(*spelt):
    text = CLEAN
    for start, day in zip(("a,1,", "a,2,", "b,9,", "b,10,"), spelt, strict=True):
        text = text.replace(start, f"{start[:2]}{day},")
    return text


def test_rows_are_sorted_into_episodes_and_each_column_gets_its_kind(read, caplog):
    log = read(CLEAN)
    assert log.starts.tolist() == [0, 2, 4]
    assert log.terminated.all()
    assert log.rewards.tolist() == [10, 20.5, 30, -1]
    assert np.exp(log.log_probs) == pytest.approx([0.125, 0.5, 1, 0.25])
    assert log.obs["numbers"].tolist() == [[1, 0], [2, 1], [3, 1], [4.5, 0]]
    assert log.obs["categories"].tolist() == [1, 0, 0, 1]
    assert [log.form.actions.decode(a) for a in log.actions] == ["none", "coupon", "call", "none"]
    announce(log)
    assert "4 rows" in caplog.text
    assert "'region' is one of 'north', 'south'; 'is open' is true or false" in caplog.text


SAVED = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "title": "Offers, by day\n\nExported today,,,,,,,\n" + CLEAN,
    "title-bom-crlf": ("\ufeffOffers\n\n\n" + CLEAN).replace("\n", "\r\n"),
    "title-of-two-lines": '"Offers,\nby day",,\n' + CLEAN,
    "blank-rows": "\n\n" + CLEAN.replace("0.5\n", "0.5\n\n,,,,,,,\n") + "\n\n",
    "names": CLEAN.replace("stock,region,is open", " Stock ,REGION,Is_Open"),
    "spaces": CLEAN.replace(",", ", "),
    "words": CLEAN.replace("true", "TRUE", 1).replace("true", "yes").replace("false", "No"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "trailing-delimiter": CLEAN.replace("\n", ",\n"),
    "iso-dates": days("2024-01-31", "2024-02-01", "2024-02-01 09:00", "2024-02-01T10:00:00"),
    "day-first": days("31.01.2024", "01.02.2024", "9.2.2024", "10.2.2024"),
    "month-first": days("1/31/2024", "2/1/2024", "12/9/24", "1/10/25"),
    "months": days("2023-12", "2024-01", "2024-09", "2024-10"),
    "times": days("08:59", "09:00:30", "9:30", "10:00"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_result(read, text):
    assert arrays(read(text)) == arrays(read(CLEAN))


BAD = {
    r"Row 2 .*'stock', holds '4,5', with a decimal comma": CLEAN.replace(",", ";").replace(
        ".", ","
    ),
    r"Row 2 .* more cells than the header.*decimal commas": CLEAN.replace(".", ","),
    r"Row 5 .*'profit', is empty": "Title\n\n" + CLEAN.replace("20.5", ""),
    r"Row 5 .*'region', is empty": CLEAN.replace("b,9,3,north", "\nb,9,3, "),
    r"Row 4 .*'customer', is empty": CLEAN.replace("b,9", ",9"),
    r"Row 3 .*'stock', holds 'n/a', which is not a finite": CLEAN.replace("2,2,", "2,n/a,"),
    r"Row 3 .*'profit', holds 'inf'": CLEAN.replace("20.5", "inf"),
    r"Row 5 .*'day', holds '2', a repeated step: row 3": CLEAN.replace("a,1,", "a,2,"),
    r"Row 4 .*'propensity', holds '0', .*probability of 0": CLEAN.replace("30,1", "30,0"),
    r"Row 4 .*'propensity', holds '50', which is above 1": CLEAN.replace("30,1", "30,50"),
    r"Row 3 .* holds whole rows": CLEAN.replace("coupon", '"coupon'),
    r"Row 3 .* more cells": CLEAN.replace("ty\n", "ty,note\n").replace("0.5\n", "0,5,\n"),
    r'Row 2 .*holds "1\'234"': CLEAN.replace("4.5", "1'234").replace(",2,n", ",2 000,n"),
    r"or the year first": days("24-01-31", "24-02-01", "24-03-01", "24-03-02"),
    r"the day, the month": days("01/02/2024", "02/01/2024", "03/03/2024", "04/04/2024"),
    r"holds 'soon', which is not a number, nor a date": days(*["2024-01-01"] * 3, "soon"),
    r"no column 'profit'.*Did you mean 'profits'": CLEAN.replace("profit", "profits"),
    r"2 columns called 'stock'": CLEAN.replace("propensity", "propensity,stock"),
    r"has no rows": CLEAN.splitlines()[0],
    r"is empty\.": "\n",
    r"not UTF-8": CLEAN.encode("utf-16"),
}


@pytest.mark.parametrize(("cause", "text"), BAD.items(), ids=range(len(BAD)))
def test_a_bad_file_is_refused_with_its_row_its_column_and_the_cause(read, cause, text):
    with pytest.raises(ConfigError, match=cause):
        read(text)


@pytest.mark.parametrize("other", ["North", "north.", "\uff4eorth"])
def test_labels_that_look_alike_are_warned_of(read, caplog, other):
    read(CLEAN.replace("north", other, 1))
    assert "spell them alike" in caplog.text


def test_episode_ids_that_look_alike_are_warned_of(read, caplog):
    assert read(CLEAN.replace("\na,2", "\n7,2").replace("\na,1", "\n7.0,1")).size == 3
    assert "'7' and '7.0'" in caplog.text


def test_a_frame_is_read_whole_with_its_index_and_whatever_its_other_columns_hold():
    frame = pd.DataFrame({"obs": [[1, 2]] * 5000 + [[0.25, 2], [1, 2]], "actions": "go"})
    frame["rewards"] = pd.Series([0] * 4001 + [0.4] + [0] * 1000, dtype=object)
    frame["band"], frame["eps_id"] = pd.cut(frame.index, 2), frame.index // 5000
    log = read_source(frame.set_index("eps_id"), {})
    assert (log.size, log.rewards.sum(), log.obs.min()) == (2, 0.4, 0.25)
    with pytest.raises(ConfigError, match="holds dicts"):
        read_source(frame[:2].assign(obs=[{"x": 1}] * 2), {})


def test_files_go_by_number_and_must_have_the_same_roles(read, tmp_path):
    for day in 10, 2:
        read(f"eps_id,T,actions,rewards\na,{-day},go,{day}\n", {"obs": "T"}, f"day{day}.csv")
    assert read_source(tmp_path / "day*.csv", {"obs": "T"}).rewards.tolist() == [2, 10]
    read("T,actions,rewards\n1,go,1\n", {"obs": "T"}, "day1.csv")
    with pytest.raises(ConfigError, match=r"day1\.csv has no column 'eps_id'"):
        read_source(tmp_path / "day*.csv", {"obs": "T"})


def test_labels_come_back_as_the_values_that_they_spell(read):
    text = "obs,zip,actions,rewards\n0.1,10115,TRUE,0\n0.2,9000,false,0\n"
    log = read(text, {"obs": ["obs", "zip"], "categories": "zip"})
    assert json.dumps(log.form.labels) == "[[9000, 10115], [false, true]]"
    assert log.form.obs.decode(log.form.obs.encode([0.1, "10115"])) == [0.1, 10115]


def test_masks_that_are_not_in_the_labels_order_are_refused(read):
    text = "obs,actions,rewards,may wait,may call\n1,wait,0,yes,no\n1,call,0,yes,yes\n"
    assert read(text, {"action_mask": ["may call", "may wait"]}).masks[0].tolist() == [0, 1]
    with pytest.raises(ConfigError, match=r"Row 2 .*forbids.*\['call', 'wait'\]"):
        read(text, {"action_mask": ["may wait", "may call"]})


def test_columns_that_a_policy_knows_by_name_keep_their_places(read):
    known = read("x,y,actions,rewards\n1,2,0.5,0\n1,2,1.5,0\n", {"obs": ["x", "y"]}).form
    later = pd.DataFrame({"y2": [4], "x": 3, "actions": 9.5, "rewards": 0})
    log = read_table(data_source(later), {"obs": ["y2", "x"]}, (known.obs, known.actions), True)
    assert (log.obs.tolist(), log.actions.tolist()) == ([[3, 4]], [[9.5]])


def test_text_far_down_a_column_of_numbers_is_not_dropped(read):
    rows = "".join(f"{n}.5,1,0\n" for n in range(30_000))
    with pytest.raises(ConfigError, match=r"Row 30002 .*'obs', holds 'lots'"):
        read(f"obs,actions,rewards\n{rows}lots,0,0\n", {})


def test_every_kind_of_source_gives_the_same(read, tmp_path):
    expected, lines = arrays(read(CLEAN)), CLEAN.splitlines(keepends=True)
    frame = pd.read_csv(tmp_path / "log.csv")
    duckdb.from_df(frame).write_parquet(str(tmp_path / "log.parquet"))
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    (tmp_path / "part[1].csv").write_text("".join(lines[:3]))
    frame[2:][frame.columns[::-1]].to_csv(tmp_path / "part[2].csv", index=False, sep=";")
    parts = [tmp_path / "part[2].csv", tmp_path / "part[1].csv"]
    for source in (
        frame,
        tmp_path / "log.parquet",
        tmp_path / "log.jsonl",
        tmp_path / "part*",
        parts,
    ):
        assert arrays(read_source(source)) == expected, source


def test_names_and_labels_stay_text(read):
    name, label = "x\"); DROP TABLE cells; --'", "'); SELECT error('run') --"
    text = pd.DataFrame({name: [label, "?"], "actions": ["$1", label], "rewards": [1, 2]})
    as_lines = "\n".join(map(json.dumps, text.to_dict("records")))
    for log in (
        read_source(text, {"obs": name}),
        read(text.to_csv(index=False), {"obs": name}, "it's; ?.csv"),
        read(as_lines, {"obs": name}, "log.jsonl"),
    ):
        assert log.form.labels == [(label, "?"), ("$1", label)]


def test_rllibs_columns_need_no_mapping_and_say_how_episodes_end(read):
    rows = [
        {"eps_id": 7, "t": 0, "obs": [0, 1], "new_obs": [2, 3.5], "dones": False},
        {"eps_id": 7, "t": 1, "obs": [2, 3.5], "new_obs": [4, 5], "dones": False},
        {"eps_id": 8, "t": 0, "obs": [6, 7], "new_obs": [8, 9], "dones": True},
    ]
    rest = {"actions": [0.5], "rewards": 1, "action_logp": 0.3}
    log = read("\n".join(json.dumps(row | rest) for row in rows), {}, "log.jsonl")
    assert log.terminated.tolist() == [False, True]
    assert log.after(np.arange(3))[0].tolist() == [[2, 3.5], [4, 5], [8, 9]]
    assert log.log_probs.tolist() == [0.3] * 3


def test_a_table_without_episodes_is_a_bandit_and_its_actions_decide_their_space(read):
    def actions(values, **options):
        log = read("obs,actions,rewards\n" + "".join(f"1,{a},0\n" for a in values), {}, **options)
        assert log.size == len(log)
        assert log.terminated.all()
        return log.form.actions.space, [log.form.actions.decode(a) for a in log.actions]

    assert actions([3, 1, 2]) == (spaces.Discrete(3, start=1), [3, 1, 2])
    assert actions([50, 0, 10]) == (spaces.Discrete(3), [50, 0, 10])
    assert actions([0.5, 2]) == (spaces.Box(0.5, 2, (1,)), [0.5, 2])
    assert actions(range(30)) == (spaces.Box(0, 29, (1,)), list(range(30)))
    for space in spaces.Discrete(60), spaces.Box(0, 60, (1,)):
        assert actions([50, 0], action_space=space) == (space, [50, 0])
    with pytest.raises(ConfigError, match=r"Row 2 .*holds '50', which is outside the action space"):
        actions([50, 0], action_space=spaces.Discrete(3))


def test_duckdb_downloads_nothing():
    query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    with database("A test") as connection:
        assert connection.execute(query).fetchall() == [("false",)] * 2
    with pytest.raises(ConfigError, match="Download"):
        read_source("https://127.0.0.1/log.csv")
