import numpy as np
import pytest
import scipy.stats

from cl_delegate.diagnostics.language_samples import sampling_graph
from cl_delegate.ops.language.sampling import NOT_FINITE, Sampler
from tests import quick_builds
from tests.support import Case, compile_case, load_compiled, noise

VOCABULARY = 2051  # Two summaries, and a ragged slice.


@pytest.fixture(scope="module")
def draw():
    inputs = [noise((VOCABULARY,)), Sampler().settings(), np.zeros(1, "i4")]
    with quick_builds.enabled():
        context = load_compiled(compile_case(Case(b"", inputs, graph=sampling_graph(VOCABULARY))))

    def run(logits, position=0, temperature=0, top_k=None, top_p=None, seed=0):
        settings = Sampler.checked(temperature, top_k, top_p, seed).settings()
        return int(context.run([logits, settings, np.array([position], "i4")])[0][0])

    return run


def probabilities(logits, temperature, top_k=None, top_p=None):
    """Applies top-k and then top-p, as Hugging Face does."""
    order = np.argsort(-logits)[:top_k]
    shares = scipy.special.softmax(logits[order].astype(float) / temperature)
    kept = np.cumsum(shares) - shares < (top_p or 2)
    result = np.zeros(len(logits))
    result[order[kept]] = shares[kept] / shares[kept].sum()
    return result


def test_greedy_takes_the_first_of_the_largest(draw):
    logits = noise((VOCABULARY,)) - 50
    for winner in (2050, 2047, 5, 0):
        logits[winner] = -7
        assert draw(logits) == winner


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.7},
        {"temperature": 3, "top_k": 6},
        {"temperature": 1, "top_p": 0.7},
        {"temperature": 2, "top_k": 9, "top_p": 0.6},
        {"temperature": 1e6, "top_k": 3},
        {"temperature": 0.5, "top_k": 10**9, "top_p": 1},
    ],
    ids=str,
)
def test_draws_follow_the_distribution(draw, settings):
    logits = noise((VOCABULARY,)) - 30
    logits[[2050, 7, 2048, 900, 901, 1, 64, 1500, 33, 0]] = np.linspace(-19, -22, 10)
    logits[100:200] = -np.inf
    wanted = probabilities(logits, **settings)
    counts = np.bincount([draw(logits, i, **settings) for i in range(500)], minlength=VOCABULARY)
    likely = wanted > 0.01
    assert not counts[wanted == 0].any() and counts[wanted > 0.02].all()
    found, expected = ([*x[likely], x[~likely].sum() + 1] for x in (counts, 500 * wanted))
    assert scipy.stats.chisquare(found, expected).pvalue > 1e-3


def test_the_seed_and_the_position_decide_a_draw(draw):
    logits = noise((VOCABULARY,))
    keys = [(0, 1), (0, 1), (1, 1), (0, 2), (0, 1 + 2**32)]
    first, *others = (draw(logits, position, 1, seed=seed) for position, seed in keys)
    assert others[0] == first and len(set(others)) == 4


def test_extreme_settings_are_greedy(draw):
    logits = noise((VOCABULARY,))
    for settings in ({"temperature": 1e-300}, {"top_k": 1}, {"top_p": 1e-9}):
        assert draw(logits, **{"temperature": 1} | settings) == logits.argmax()


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_not_finite_are_reported(draw, temperature):
    for places, number in ((1234, np.nan), (2050, np.inf), (slice(None), -np.inf)):
        logits = noise((VOCABULARY,))
        logits[places] = number
        assert draw(logits, 0, temperature, top_k=4, top_p=0.9) == NOT_FINITE
