"""The whole loop: serve a policy, log it, train on the log, estimate, and serve the better one.

A shop makes an offer to each customer, and learns the profit later. The customers are simulated.
It needs the `serve` and `offline` extras.
"""

import json
import tempfile
import urllib.request
from pathlib import Path

import numpy as np

import rondo
from rondo.serving import open_server

COLUMNS = {"obs": ["visits", "member"], "actions": "offer", "rewards": "profit"}
CUSTOMERS = 600  # In a week.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # No proxy, for loopback.
generator = np.random.default_rng(0)


def new_customer():
    return {"visits": int(generator.integers(10)), "member": bool(generator.integers(2))}


def profit_of(customer, offer):
    """Unknown to the policies: coupons win rare visitors, and calls please only members."""
    gains = {"none": 0, "coupon": 9 - 2 * customer["visits"], "call": 12 * customer["member"] - 7}
    return 20 + gains[offer] + generator.normal(0, 2)


def post(url, body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with OPENER.open(request) as answer:
        return json.load(answer)


def serve_for_a_week(policy, log, explore):
    """What `rondo serve POLICY --log LOG` does, with the shop as its caller."""
    with open_server(policy, port=0, log=log, explore=explore) as server:
        server.start()
        profits = {}
        for _ in range(CUSTOMERS):
            answer = post(f"{server.url}/act", {"obs": (customer := new_customer())})
            profits[answer["id"]] = profit_of(customer, answer["action"])
        for decision, profit in profits.items():  # The accounts come in at the end of the week.
            post(f"{server.url}/reward", {"id": decision, "reward": profit})
    return np.mean(list(profits.values()))


def trained(config, table, rows, out):
    with config.offline_data(input_=table, columns=COLUMNS).debugging(seed=0).build() as algo:
        algo.fit(env_steps=rows, progress=False)
        return algo.get_policy().save(out)


def main(folder):
    # The first policy copies the staff, who chose offers with no plan.
    offers = generator.choice(["none", "coupon", "call"], 300).tolist()
    past = (json.dumps(new_customer() | {"offer": offer, "profit": 0}) for offer in offers)
    (folder / "past.jsonl").write_text("\n".join(past))
    first = trained(rondo.BCConfig(), folder / "past.jsonl", 1, folder / "first")

    for week in "week1.jsonl", "week2.jsonl":
        print(f"The first policy earns {serve_for_a_week(first, folder / week, explore=True):.1f}")

    better = trained(rondo.IQLConfig(), folder / "week1.jsonl", 50_000, folder / "better")
    found = rondo.estimate(better, folder / "week2.jsonl")  # A log that it was not trained on.
    print("The new one should earn {value:.1f} ({low:.1f} to {high:.1f})".format(**found["dr"]))

    if found["trusted"] and found["gain"]["low"] > 0:
        print(f"It earns {serve_for_a_week(better, folder / 'week3.jsonl', explore=False):.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
