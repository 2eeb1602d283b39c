"""The Gaussian-process, hierarchical normal and state-space families."""

from functools import partial

from conjucheck.catalogue.lazy_import import create_lazy_partial
from conjucheck.catalogue.records import Case, Family, FamilyKind
from conjucheck.result import Formula

_bind_problem = partial(create_lazy_partial, "structure_problems")
_bind_case = partial(create_lazy_partial, "structure_cases")

_GELMAN = "Gelman et al. (2013), Bayesian Data Analysis, 3rd edition, chapter 5"
_HIERARCHICAL_FORMULAS = (
    Formula("Likelihood", r"y_i \sim \mathcal{N}(\theta_{j(i)}, \sigma_i^2)"),
    Formula(
        "Group summaries",
        r"v_j^{-1} = \sum_{j(i) = j} \sigma_i^{-2}, \quad "
        r"\bar{y}_j = v_j \sum_{j(i) = j} \sigma_i^{-2} y_i",
    ),
    Formula("Posterior of the mean", r"\mu \mid y \sim \mathcal{N}(m_N, s_N^2)"),
    Formula(
        "Posterior parameters",
        r"\frac{1}{s_N^2} = \frac{1}{s_0^2} + \sum_j \frac{1}{v_j + \tau^2}, \quad "
        r"\frac{m_N}{s_N^2} = \frac{m_0}{s_0^2} + \sum_j \frac{\bar{y}_j}{v_j + \tau^2}",
    ),
    Formula(
        "Posterior of each group",
        r"\theta_j \mid \mu, y \sim \mathcal{N} \left( "
        r"\frac{\tau^2 \bar{y}_j + v_j \mu}{\tau^2 + v_j}, \frac{\tau^2 v_j}{\tau^2 + v_j} \right)",
    ),
)
_MEAN_PRIOR = r"\mu \sim \mathcal{N}(m_0, s_0^2), \quad "

FAMILIES = (
    Family(
        name="gaussian-process",
        kind=FamilyKind.GAUSSIAN_PROCESS,
        title="Gaussian-process regression",
        prior="Gaussian process",
        likelihood="normal, known noise",
        formulas=(
            Formula("Prior", r"f \sim \mathcal{GP}(m, k)"),
            Formula("Likelihood", r"t_i \sim \mathcal{N}(f(x_i), \sigma^2)"),
            Formula("Evidence", r"t \sim \mathcal{N}(m, C), \quad C = K_{xx} + \sigma^2 I"),
            Formula(
                "Posterior at inputs z",
                r"f_z \mid t \sim \mathcal{N}(m + K_{zx} C^{-1} (t - m), "
                r"K_{zz} - K_{zx} C^{-1} K_{xz})",
            ),
        ),
        citation="Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, "
        "chapter 2",
        problem=_bind_problem("build_gaussian_process_problem"),
        cases=(
            Case(
                "process-matern",
                "A process with a Matern 5/2 kernel is fitted to 7 observations.",
                _bind_case("build_matern_case"),
            ),
            Case(
                "process-smooth",
                "The kernel is squared-exponential, and some inputs are close or repeated.",
                _bind_case("build_squared_exponential_case"),
            ),
        ),
    ),
    Family(
        name="hierarchical-centred",
        kind=FamilyKind.HIERARCHICAL,
        title="Hierarchical normal, centred",
        prior="normal hierarchy, centred",
        likelihood="normal, known variances",
        formulas=(
            Formula("Prior", _MEAN_PRIOR + r"\theta_j \sim \mathcal{N}(\mu, \tau^2)"),
            *_HIERARCHICAL_FORMULAS,
        ),
        citation=_GELMAN,
        problem=_bind_problem("build_hierarchical_problem", centred=True),
        cases=(
            Case(
                "centred",
                "There are 6 groups, and one has no observations.",
                _bind_case("build_hierarchical_case", True),
            ),
            Case(
                "centred-tight",
                "The between-group variance is small, so the group means are highly correlated.",
                _bind_case("build_ill_conditioned_case", True),
            ),
        ),
    ),
    Family(
        name="hierarchical-non-centred",
        kind=FamilyKind.HIERARCHICAL,
        title="Hierarchical normal, non-centred",
        prior="normal hierarchy, non-centred",
        likelihood="normal, known variances",
        formulas=(
            Formula(
                "Prior",
                _MEAN_PRIOR + r"z_j \sim \mathcal{N}(0, 1), \quad \theta_j = \mu + \tau z_j",
            ),
            *_HIERARCHICAL_FORMULAS,
        ),
        citation=_GELMAN,
        problem=_bind_problem("build_hierarchical_problem", centred=False),
        cases=(
            Case(
                "non-centred",
                "There are 6 groups, and one has no observations.",
                _bind_case("build_hierarchical_case", False),
            ),
            Case(
                "non-centred-precise",
                "The data are precise, so each offset is highly correlated with the overall mean.",
                _bind_case("build_ill_conditioned_case", False),
            ),
        ),
    ),
    Family(
        name="state-space",
        kind=FamilyKind.STATE_SPACE,
        title="Linear-Gaussian state space (Kalman smoother)",
        prior="linear-Gaussian dynamics",
        likelihood="linear observations, known noise",
        formulas=(
            Formula(
                "Prior", r"x_0 \sim \mathcal{N}(m_0, P_0), \quad x_t \sim \mathcal{N}(A x_{t-1}, Q)"
            ),
            Formula("Likelihood", r"y_t \sim \mathcal{N}(H x_t, R)"),
            Formula(
                "Prediction step", r"\hat{m}_t = A m_{t-1}, \quad \hat{P}_t = A P_{t-1} A^\top + Q"
            ),
            Formula(
                "Update step",
                r"P_t^{-1} = \hat{P}_t^{-1} + H^\top R^{-1} H, \quad "
                r"m_t = \hat{m}_t + P_t H^\top R^{-1} (y_t - H \hat{m}_t)",
            ),
            Formula("Smoother gain", r"G_t = P_t A^\top \hat{P}_{t+1}^{-1}"),
            Formula(
                "Posterior, backwards in time",
                r"x_t \mid x_{t+1}, y \sim \mathcal{N}(m_t + G_t (x_{t+1} - \hat{m}_{t+1}), "
                r"P_t - G_t \hat{P}_{t+1} G_t^\top)",
            ),
            Formula(
                "Evidence",
                r"p(y) = \prod_t \mathcal{N}(y_t \mid H \hat{m}_t, H \hat{P}_t H^\top + R)",
            ),
        ),
        citation="Bishop (2006), Pattern Recognition and Machine Learning, section 13.3",
        problem=_bind_problem("build_state_space_problem"),
        cases=(
            Case(
                "kalman-trend",
                "The state is a level and a damped slope, and there are 6 time steps.",
                _bind_case("build_damped_trend_case"),
            ),
            Case(
                "kalman-spiral",
                "The dynamics are an unstable rotation, and two outputs have correlated noise.",
                _bind_case("build_unstable_rotation_case"),
            ),
        ),
    ),
)
