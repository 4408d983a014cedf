"""Simulated probe logs."""

import numpy as np
import pandas as pd

USER_COUNT, SERVICE_COUNT = 8, 6
LATENCIES = pd.DataFrame(
    [[20, 40, 90, 150], [24, 45, 85, 140], [95, 110, 25, 160], [170, 180, 70, 30]],
    ["fra", "lon", "nyc", "sin"],
    list("abcd"),
)
READ_OPTIONS = {"columns": "client,endpoint,ms", "ok": "status=200"}


class ProbeSimulator:
    """Probes once a minute. Each service is `ratio` times as slow as the one before, and `u0` never probes `s0`."""

    def __init__(self, seed, noise, has_jitter=False, loss_rate=0.0, ratio=1.6):
        self.rng, self.noise, self.has_jitter, self.loss_rate = (
            np.random.default_rng(seed),
            noise,
            has_jitter,
            loss_rate,
        )
        self.levels = 20 * np.outer(self.rng.uniform(0.9, 1.1, USER_COUNT), ratio ** np.arange(SERVICE_COUNT))
        self.next_round = 0

    def sample_rounds(self, count):
        time, user, service = np.indices((count, USER_COUNT, SERVICE_COUNT)).reshape(3, -1)
        value = self.levels[user, service] * self.rng.lognormal(0, self.noise, len(user))
        value[self.rng.random(len(user)) < self.loss_rate] = np.nan
        time = 60 * (self.next_round + time + self.has_jitter * self.rng.random(len(user)))
        self.next_round += count
        log = pd.DataFrame({"user": [f"u{n}" for n in user], "service": [f"s{n}" for n in service], "value": value})
        return log.assign(time=time)[(user > 0) | (service > 0)]


def inject_fault(log, rows, factor=np.nan):
    """Multiply the values of `rows` by `factor`. The default makes them failures."""
    return log.assign(value=log.value.mask(rows, log.value * factor))


def make_status_log(first_round, round_count, failing=None, seed=0):
    """Probe `LATENCIES` every five minutes. The rows that the query `failing` selects are a 503 in 3 ms."""
    round_index, client, endpoint = np.indices((round_count, *LATENCIES.shape)).reshape(3, -1)
    noise = np.random.default_rng([seed, abs(first_round)]).lognormal(0, 0.05, len(client))
    log = pd.DataFrame(
        {
            "time": pd.Timestamp("2027-01-06") + pd.to_timedelta(5 * (first_round + round_index), "min"),
            "client": LATENCIES.index[client],
            "endpoint": LATENCIES.columns[endpoint],
            "ms": (LATENCIES.to_numpy()[client, endpoint] * noise).round(1),
            "status": 200,
        }
    )
    if failing:
        log.loc[log.eval(failing), ["ms", "status"]] = 3.0, 503
    return log


def shift_clock(log, rows, hours):
    return log.assign(time=log.time.mask(rows, log.time + pd.Timedelta(hours=hours)))
