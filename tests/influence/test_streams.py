import numpy as np
import pytest

from otgnet_jax import influence
from otgnet_jax.influence import Batches
from tests.influence import problems
from tests.influence.problems import DAMPING, DATA, PARAMS, TARGET, VECTOR, assert_close, loss, rows

OPTIONS = {"damping": DAMPING, "tol": 1e-4}
NAMES = np.array(list("abcdefghij"))


def in_batches(data):
    return [rows(data, slice(start, start + 4)) for start in (0, 4, 8)]


def shuffling(**options):
    rng = np.random.default_rng(0)
    return Batches(lambda: iter(in_batches(rng.permutation(10))), data=take_rows, **options)


def take_rows(index):
    return rows(DATA, index)


@pytest.mark.parametrize("solver", ["cg", "lissa", "stochastic_lissa", "exact"])
def test_uneven_batches_give_the_scores_of_arrays(solver):
    train, target = Batches(in_batches(DATA)), Batches(in_batches(TARGET))
    scores = influence.scores(loss, PARAMS, train, target, solver=solver, **OPTIONS)
    assert scores.ids.tolist() == list(range(10))
    assert_close(scores.values, problems.score_matrix().mean(axis=0), tol=1e-3)


def test_ids_follow_their_examples_through_shuffling():
    train = shuffling(ids=lambda index: NAMES[index])
    top = influence.top_k(loss, PARAMS, train, rows(TARGET, slice(4)), 2)
    expected = problems.score_matrix(damping=float(top.damping))[:4]
    np.testing.assert_array_equal(top.ids, NAMES[np.argsort(-expected)[:, :2]])


def test_shuffling_without_ids_is_refused_only_where_order_matters():
    assert_close(
        influence.hvp(loss, PARAMS, shuffling(), VECTOR), problems.hessian() @ problems.flat(VECTOR)
    )
    with pytest.raises(ValueError, match="ids="):
        influence.scores_along(loss, PARAMS, shuffling(), VECTOR)


def test_a_subsample_of_a_stream_is_that_of_the_arrays():
    def product(data):
        return influence.hvp(loss, PARAMS, data, VECTOR, curvature_examples=4, check=False)

    assert_close(product(Batches(in_batches(DATA))), product(DATA))


def test_sources_that_cannot_be_read_again_are_refused():
    with pytest.raises(ValueError, match="only once"):
        influence.hvp(loss, PARAMS, iter(in_batches(DATA)), VECTOR)
    shared = iter(in_batches(DATA))
    with pytest.raises(ValueError, match="same examples in every pass"):
        influence.hvp(loss, PARAMS, Batches(lambda: shared), VECTOR)
    with pytest.raises(ValueError, match="no examples"):
        influence.hvp(loss, PARAMS, Batches([]), VECTOR)
    with pytest.raises(ValueError, match="id 0 names more than one"):
        influence.hvp(loss, PARAMS, shuffling(ids=lambda index: index // 2), VECTOR)


def test_a_plain_list_of_batches_gets_a_hint():
    for train, target in (([DATA, DATA], TARGET), (DATA, [TARGET, TARGET])):
        with pytest.raises(Exception, match=r"pass Batches\(list\)"):
            influence.scores(loss, PARAMS, train, target, **OPTIONS)


def test_a_misspelt_option_lists_the_valid_ones():
    with pytest.raises(TypeError, match=r"no option 'dampng'.* batch_size, .* damping, "):
        influence.inverse_hvp(loss, PARAMS, DATA, VECTOR, dampng=1)
    with pytest.raises(TypeError, match=r"no option 'dampng'.* damping, .* throw, "):
        influence.solve(lambda vector: vector, VECTOR, dampng=1)
