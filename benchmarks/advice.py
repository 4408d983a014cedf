"""How good the advice is, through `Predictor`: `python -m benchmarks.advice choosing|probing DATA`."""

import copy
import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd

import qos_keras as qk

from .timing import Row

SEEN, FITTED_SLOTS, GROUP = 0.135, 48, 20
DENSITY, ROUNDS, PER_USER, RUNS = 0.05, 3, 2, 10


def measure_choices(source: str) -> Iterator[Row]:
    """Measure each user's choices among random groups of services, on every fifth service of dataset#2."""
    data, rng = qk.load(source), np.random.default_rng(0)
    assert data.probes and data.timeout
    log = pd.DataFrame(vars(data.probes[data.probes.service % 5 == 0])).rename(columns={"time": "slot"})
    log = log.assign(cost=log.value.fillna(data.timeout), seen=rng.random(len(log)) < SEEN)
    seen = log[log.seen]
    columns = ["user", "service", "value", "slot"]
    predictor = qk.Predictor.fit(seen.loc[seen.slot < FITTED_SLOTS, columns], timeout=data.timeout)

    choices = []
    for slot, calls in log[log.slot >= FITTED_SLOTS].sample(frac=1, random_state=0).groupby("slot"):
        past, by_user = seen[seen.slot < slot], calls.groupby("user")
        calls = calls.assign(group=by_user.cumcount() // GROUP)
        calls = calls[calls.group < by_user.cost.transform("size") // GROUP]
        pairs = pd.MultiIndex.from_frame(calls[["user", "service"]])
        ranks = predictor.rank().astype({"user": int, "service": int}).set_index(["user", "service"])["rank"]
        means = past.groupby(["user", "service"]).cost.mean().reindex(pairs).set_axis(calls.index)
        rules = {
            "`Predictor.rank`": ranks.reindex(pairs, fill_value=len(ranks)).set_axis(calls.index),
            "The pair's mean, time-outs included": means.fillna(calls.service.map(past.groupby("service").cost.mean())),
            "The best possible": calls.cost,
        }
        for rule, order in rules.items():
            choices.append(
                calls.loc[order.fillna(np.inf).groupby([calls.user, calls.group]).idxmin()].assign(rule=rule)
            )
        predictor.update(seen.loc[seen.slot == slot, columns])
    for name, chosen in pd.concat(choices).groupby("rule", sort=False):
        yield {
            "Rule": str(name),
            "Mean time (s)": f"{chosen.cost.mean():.3f}",
            "Time-outs": f"{chosen.value.isna().mean():.2%}",
        }


def measure_probing(source: str) -> Iterator[Row]:
    """Measure the regret of first choices on a complete matrix, over rounds of suggested and of random probes."""
    data = qk.load(source)
    truth = data.frame().set_index(["user", "service"]).value
    best, results = truth.groupby("user").min(), []

    def compute_regret(predictor: qk.Predictor) -> float:
        ranked = predictor.rank().join(truth.rename("truth"), on=["user", "service"]).dropna(subset="truth")
        return float((ranked.groupby("user").truth.first() - best).mean())

    for run in range(RUNS):
        initial = qk.Predictor.fit(qk.split(data, DENSITY, run)[0], seed=run)
        for rule in "`Predictor.suggest`", "Random":
            predictor = copy.copy(initial)
            regrets = [compute_regret(predictor)]
            for number in range(ROUNDS):
                if rule == "Random":
                    untried = predictor.rank().query("probes == 0").sample(frac=1, random_state=100 * run + number)
                    pairs = untried.groupby("user").head(PER_USER)[["user", "service"]]
                else:
                    pairs = predictor.suggest(per_user=PER_USER)
                regrets.append(compute_regret(predictor.update(pairs.join(truth, on=["user", "service"]))))
            results.append(pd.Series(regrets, name=rule))
    for name, means in pd.DataFrame(results).groupby(level=0, sort=False).mean().iterrows():
        yield {"Probes": str(name)} | {f"Round {number}": f"{1000 * regret:.1f}" for number, regret in means.items()}


if __name__ == "__main__":
    part, source = sys.argv[1:]
    print(
        pd.DataFrame({"choosing": measure_choices, "probing": measure_probing}[part](source)).to_markdown(index=False)
    )
