import pandas as pd
import pytest
from adviser import get_first_choices, make_predictor
from conftest import make_log, make_synthetic_matrix

from qos_keras import InputError, Predictor
from qos_keras.serving import ranking


def rank_log(log, better="lower", top=None, users=None, **read_options):
    return make_predictor(log, better, **read_options).rank(users, top=top)


def make_table(*rows):
    return pd.DataFrame(rows, columns=["user", "service", "value", "status"][: len(rows[0])])


@pytest.mark.parametrize(("better", "pick"), [("lower", "idxmin"), ("higher", "idxmax")])
def test_on_a_complete_log_the_first_choice_is_the_group_bys(better, pick, monkeypatch):
    monkeypatch.setattr(ranking, "_CHUNK_SIZE", 170)
    single_round = make_log(make_synthetic_matrix())
    log = pd.concat(single_round.assign(value=single_round.value * factor) for factor in (0.9, 1, 1.2)).sample(
        frac=1, random_state=0
    )
    expected = log.groupby(["user", "service"]).value.median().unstack().agg(pick, axis=1)
    assert rank_log(log, better, top=1).set_index("user").service.to_dict() == expected.to_dict()


def test_failing_endpoints_rank_last_even_for_a_user_who_never_tried_them():
    log = make_table(
        *[("a", "errors", 0.003, 500), ("a", "silent", None, 200), ("a", "slow", 9, 200), ("a", "quick", 0.2, 200)],
        *[("a", "flaky", 0.1, 200), *[("a", "flaky", 0.1, 503)] * 4, ("b", "slow", 8, 200), ("b", "other", 3, 200)],
    )
    ranking_table = rank_log(log, ok="status=200")
    a, b = (ranking_table[ranking_table.user == user] for user in "ab")
    assert a.service.tolist() == ["quick", "other", "slow", "flaky", "errors", "silent"]
    assert a.source.tolist()[:3] == ["measured", "predicted", "measured"]
    assert (a["rank"].tolist(), a.failures.tolist()) == ([1, 2, 3, 4, 5, 6], [0, 0, 0, 4, 1, 1])
    assert set(b.service[-2:]) == {"errors", "silent"}


def test_a_user_is_not_offered_itself():
    predictor = make_predictor(make_table(("a", "b", 2), ("a", "c", 3), ("b", "a", 1)))
    assert predictor.rank("a").service.tolist() == ["b", "c"]
    assert predictor.rank("a", among=["a", "b"]).service.tolist() == ["a", "b"]
    peers = make_table((1, 2, 5), (2, 1, 5), (1, 3, 4))
    assert rank_log(peers, users=["1"]).service.tolist() == ["3", "2"]


def test_user_1_and_service_1_may_be_different_nodes():
    assert rank_log(make_table((1, 1, 0.5), (1, 2, 2), (1, 3, 3)), top=1).service.tolist() == ["1"]


def test_a_missing_diagonal_marks_peers_only_where_chance_cannot_explain_it():
    pairs = make_table(*[(user, service, 1.0) for user in range(5) for service in range(20) if user != service])
    assert "3" not in set(rank_log(pairs, users=["3"]).service)
    assert "3" in set(rank_log(pairs[(pairs.user + pairs.service) % 3 == 0], users=["3"]).service)


def test_an_unknown_user_gets_nobodys_measurements():
    ranking_table = rank_log(make_log(make_synthetic_matrix(3, 4)), users=["unknown"])
    assert (set(ranking_table.source), set(ranking_table.probes), len(ranking_table)) == ({"predicted"}, {0}, 4)


def test_too_many_pairs_are_refused(monkeypatch):
    monkeypatch.setattr(ranking, "MAX_RANKED_PAIRS", 11)
    with pytest.raises(InputError, match="--user"):
        rank_log(make_log(make_synthetic_matrix(3, 4)))


def test_a_user_is_offered_its_own_region_if_the_log_measures_one():
    log = make_table(("east", "east", 2), ("east", "west", 70), ("west", "east", 70))
    assert rank_log(log).groupby("user").service.apply(set).tolist() == [{"east", "west"}] * 2


def test_a_large_model_keeps_first_choices_from_a_shortlist(monkeypatch):
    log = make_log(make_synthetic_matrix())
    expected = get_first_choices(make_predictor(log).update(log))
    monkeypatch.setattr(ranking, "_MAX_COMPARED_PAIRS", 100)
    predictor = make_predictor(log).update(log)
    assert predictor.service_ids[predictor._nowcast.first_choices].tolist() == expected.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("better", ["lower", "higher"])
def test_screening_by_one_network_keeps_the_ensembles_suggestions(better, monkeypatch):
    log = make_log(make_synthetic_matrix(12, 60)).sample(frac=0.4, random_state=0)
    predictor = Predictor.fit(log, model="gcf-plus[members=2,decay=0.1,validation=0]", better=better, epochs=30)
    bound, statistic = ("lower", "min") if better == "lower" else ("upper", "max")
    expected = predictor.rank().query("probes == 0").groupby("user")[bound].agg(statistic).tolist()
    for length in 60, 0:  # only the second screens. Bounds are compared, as clipped ones tie
        monkeypatch.setattr(ranking, "_SCREENED_BASE_COUNT", length)
        assert predictor.predict(predictor.suggest(per_user=1))[bound].tolist() == pytest.approx(expected, rel=1e-4)
