"""A seeded share of the fuzzer, and checks of its judge."""

from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from fuzz import Answer, Verdict, generate_problem, judge_answer
from fuzz.command import FAILURES, count_unconverged, judge_case, run_program
from fuzz.objective import Objective
from fuzz.problems import GROUP_SIZE
from fuzz.programs import INTERFACES, LOSSES, PENALTIES, parse_spec

MAX_UNCONVERGED_SHARE = 0.1  # of the solvable problems of each program
QUICK_SPECS = [  # the last field is the number of seeds
    "dense/squared/lasso/40x6/intercept+weights/30",
    "dense/squared/lasso/16x540/intercept/4",
    "dense/logistic/none/40x6/intercept/30",
    "float32/squared/lasso/40x6/intercept/20",
    "sparse/squared/ridge/40x6/intercept+weights+penalty-weights/20",
    "streamed/squared/none/40x6/intercept+weights/20",
    "generator/squared/elastic-net/40x6/intercept/20",
    "jit64/poisson/none/40x6/intercept+weights/20",
    "jit32/squared/none/12x24/none/20",
    "vmap-alphas64/squared/ridge/12x24/intercept/20",
    "vmap-weights64/squared/ridge/40x6/intercept+weights/20",
    "vmap-weights32/squared/none/40x6/intercept+weights/20",
    "path/squared/bounded-lasso/12x24/intercept/10",
    "user-loss64/huber/ridge/12x24/intercept+weights/20",
    "user-loss32/logistic/none/40x6/intercept/20",
    "minimize64/squared/lasso/40x6/intercept/20",
    "minimize32/logistic/ridge/40x6/intercept/20",
]


@pytest.mark.parametrize("spec", QUICK_SPECS)
def test_no_false_certificate(spec):
    program, seed_count = parse_spec(spec)
    judgments = run_program(program, range(seed_count))
    assert {case: j.reason for case, j in judgments.items() if j.verdict in FAILURES} == {}
    unconverged_count, solvable_count = count_unconverged(judgments)
    assert solvable_count > 0
    assert unconverged_count <= MAX_UNCONVERGED_SHARE * solvable_count


def test_group_with_a_cell_of_4e14_in_float32():
    spec = "user-loss32/huber/groups/12x24/penalty-weights/573"
    assert judge_case(spec).verdict == Verdict.CERTIFIED


def test_separation_of_a_row_with_negligible_weight():
    spec = "vmap-weights32/logistic/groups/40x6/intercept+weights+penalty-weights/7078"
    assert judge_case(spec).verdict == Verdict.NO_MINIMIZER


def test_answer_that_rounding_makes_noisy_is_not_certified():
    spec = "minimize64/huber/none/40x6/intercept+weights/1472"
    assert judge_case(spec).verdict == Verdict.UNCONVERGED_UNSOLVABLE


def test_quick_specs_cover_every_interface():
    assert {parse_spec(spec)[0].interface for spec in QUICK_SPECS} == set(INTERFACES)


def create_problem(loss="squared", penalty="none", **values):
    """Return a well-conditioned problem, with `values` in place of its fields."""
    random = np.random.default_rng(0)
    X = random.normal(size=(40, 6))
    y = X[:, 0] - X[:, 1] + 2 * random.normal(size=40)
    y = {"logistic": 1.0 * (y > 0), "poisson": y.clip(0).round()}.get(loss, y)
    bound = np.full(6, 0.2 if penalty == "bounded-lasso" else np.inf)
    fields = {"X": X, "y": y, "weights": 1.0 * (np.arange(40) % 3), "lower": -bound, "upper": bound}
    fields |= {"alpha": 0.05 * (penalty != "none"), "planted_coef": np.zeros(6)}
    return replace(generate_problem(f"dense/{loss}/{penalty}/40x6/intercept/0"), **fields | values)


def judge_zero_model(problem, converged=True):
    return judge_answer(problem, Answer(np.zeros(6), 0.0, converged))


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_reference_matches_cvxpy(loss, penalty):
    problem, coef, intercept = create_problem(loss, penalty), cp.Variable(6), cp.Variable()
    prediction, y = problem.X @ coef + intercept, problem.y
    row_losses = {
        "squared": cp.square(prediction - y) / 2,
        "huber": cp.huber(prediction - y, 1) / 2,
        "logistic": cp.logistic(prediction) - cp.multiply(y, prediction),
        "poisson": cp.exp(prediction) - cp.multiply(y, prediction - np.log(y.clip(1)) + 1),
    }[loss]
    penalty_value = {
        "ridge": cp.sum_squares(coef) / 2,
        "elastic-net": cp.norm1(coef) / 2 + cp.sum_squares(coef) / 4,
        "groups": GROUP_SIZE**0.5 * (cp.norm2(coef[:GROUP_SIZE]) + cp.norm2(coef[GROUP_SIZE:])),
        "fused-lasso": cp.norm1(coef) + cp.norm1(cp.diff(coef)),
    }.get(penalty, cp.norm1(coef))
    value = problem.weights @ row_losses / problem.weights.sum() + problem.alpha * penalty_value
    bounds = [cp.abs(coef) <= problem.upper] if penalty == "bounded-lasso" else []
    expected = cp.Problem(cp.Minimize(value), bounds).solve("CLARABEL")
    assert judge_zero_model(problem).reference_value == pytest.approx(expected, rel=1e-7)


def test_reference_matches_closed_form_at_condition_number_1e9():
    problem = create_problem(weights=np.ones(40))
    problem.X[:, 0] += 1e9 * problem.X[:, 5]
    # Gram-Schmidt in rational arithmetic leaves the exact residuals in the last column.
    columns = np.frompyfunc(Fraction, 1, 1)(np.c_[problem.X, np.ones(40), problem.y]).T
    for i, column in enumerate(columns[:-1]):
        columns[i + 1 :] -= np.outer(columns[i + 1 :] @ column, column) / (column @ column)
    expected = float(columns[-1] @ columns[-1] / 80)
    assert judge_zero_model(problem).reference_value == pytest.approx(expected, rel=1e-13)


def test_predictions_are_exact_under_cancellation():
    problem = create_problem(X=np.tile([1e30, 0.1, 1e30, 0, 0, 0], (40, 1)))
    point = Objective(problem).create_point([0.3, 1, -0.3, 0, 0, 0], 0)
    assert (point.prediction == 0.1).all()


@pytest.mark.parametrize("penalty", PENALTIES)
def test_judge_accepts_the_reference_and_rejects_a_perturbed_one(penalty):
    problem = create_problem("logistic", penalty)
    judgment = judge_zero_model(problem)
    for factor, converged, expected in [
        (1, True, Verdict.CERTIFIED),
        (0.99, True, Verdict.FALSE_CERTIFICATE),
        (0.99, False, Verdict.UNCONVERGED_SOLVABLE),
    ]:
        answer = Answer(factor * judgment.reference_coef, judgment.reference_intercept, converged)
        assert judge_answer(problem, answer).verdict == expected


def test_judge_rejects_an_infeasible_answer():
    problem = create_problem(penalty="bounded-lasso")
    judgment = judge_zero_model(problem)
    answer = Answer(judgment.reference_coef * (1 + 1e-15), judgment.reference_intercept, True)
    assert judge_answer(problem, answer).verdict == Verdict.FALSE_CERTIFICATE


def test_judge_does_not_take_an_outlier_for_separation():
    problem = generate_problem("user-loss64/logistic/none/40x6/intercept+weights/7237")
    assert judge_zero_model(problem, converged=False).verdict == Verdict.DOUBTFUL_SEPARATION


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_judge_detects_partial_separation(loss):
    problem = create_problem(loss)
    problem.X[:, 2], problem.y[:3] = np.arange(40) < 3, 0
    assert judge_zero_model(problem).reason == "no minimizer exists"
    assert judge_zero_model(problem, converged=False).verdict == Verdict.NO_MINIMIZER
    problem.y[1] = 1
    assert judge_zero_model(problem, converged=False).verdict == Verdict.UNCONVERGED_SOLVABLE
