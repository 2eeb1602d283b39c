"""The regression families."""

from functools import partial

from conjucheck.catalogue.lazy_import import create_lazy_partial
from conjucheck.catalogue.records import Case, Family, FamilyKind
from conjucheck.result import Formula

_bind_problem = partial(create_lazy_partial, "regression_problems")
_bind_case = partial(create_lazy_partial, "regression_cases")

_BISHOP = "Bishop (2006), Pattern Recognition and Machine Learning, section 3.3"
_GELMAN = "Gelman et al. (2013), Bayesian Data Analysis, 3rd edition, chapter 14"

_GAUSSIAN_PRIOR = Formula("Prior", r"w \sim \mathcal{N}(m_0, S_0)")
_GAUSSIAN_POSTERIOR = Formula("Posterior", r"w \mid t \sim \mathcal{N}(m_N, S_N)")
_GAUSSIAN_PREDICTIVE = Formula(
    "Predictive",
    r"\tilde{t} \mid t \sim \mathcal{N}(\tilde{\Phi} m_N, "
    r"\tilde{\Phi} S_N \tilde{\Phi}^\top + \beta^{-1} I)",
)
_UNKNOWN_NOISE_LIKELIHOOD = Formula(
    "Likelihood", r"t \mid w, \sigma \sim \mathcal{N}(\Phi w, \sigma^2 I)"
)
_STUDENT_POSTERIOR = Formula(
    "Posterior",
    r"w \mid \sigma, t \sim \mathcal{N}(m_N, \sigma^2 V_N), \quad "
    r"\sigma^2 \mid t \sim \mathrm{InvGamma}(a_N, b_N)",
)
_STUDENT_PREDICTIVE = Formula(
    "Predictive",
    r"\tilde{t} \mid t \sim \mathrm{St}_{2 a_N} \left( \tilde{\Phi} m_N, "
    r"\frac{b_N}{a_N} (\tilde{\Phi} V_N \tilde{\Phi}^\top + I) \right)",
)


def _build_known_noise_formulas(noise_cov: str, weights: str) -> tuple[Formula, ...]:
    return (
        _GAUSSIAN_PRIOR,
        Formula("Likelihood", rf"t \mid w \sim \mathcal{{N}}(\Phi w, \beta^{{-1}} {noise_cov})"),
        _GAUSSIAN_POSTERIOR,
        Formula("Precision", rf"S_N^{{-1}} = S_0^{{-1}} + \beta \Phi^\top {weights} \Phi"),
        Formula("Mean", rf"m_N = S_N (S_0^{{-1}} m_0 + \beta \Phi^\top {weights} t)"),
        _GAUSSIAN_PREDICTIVE,
        Formula(
            "Evidence",
            rf"t \sim \mathcal{{N}}(\Phi m_0, \Phi S_0 \Phi^\top + \beta^{{-1}} {noise_cov})",
        ),
    )


def _build_improper_prior_formulas(
    prior_density: str, degrees_of_freedom: str
) -> tuple[Formula, ...]:
    return (
        Formula("Prior", rf"p(w, \sigma) \propto {prior_density}"),
        _UNKNOWN_NOISE_LIKELIHOOD,
        _STUDENT_POSTERIOR,
        Formula("Coefficients", r"V_N^{-1} = \Phi^\top \Phi, \quad m_N = V_N \Phi^\top t"),
        Formula(
            "Noise",
            rf"a_N = \frac{{{degrees_of_freedom}}}{{2}}, \quad "
            r"b_N = \frac{1}{2} \Vert t - \Phi m_N \Vert^2",
        ),
        _STUDENT_PREDICTIVE,
    )


FAMILIES = (
    Family(
        name="regression-known-noise",
        kind=FamilyKind.KNOWN_NOISE_REGRESSION,
        title="Linear regression with known noise",
        prior="multivariate normal",
        likelihood="linear regression, known noise precision",
        formulas=_build_known_noise_formulas("I", ""),
        citation=_BISHOP,
        problem=_bind_problem("build_known_noise_problem"),
        cases=(
            *(
                Case(
                    f"bishop-{count}",
                    f"A straight line is fitted to {count} observation{'s' * (count > 1)}.",
                    _bind_case("build_bishop_case", count),
                    group="bishop",
                )
                for count in (1, 2, 10, 1000)
            ),
            Case(
                "gaussian-basis",
                "A sine wave is fitted with 9 Gaussian basis functions.",
                _bind_case("build_gaussian_basis_case"),
            ),
            Case(
                "polynomial-9",
                "A polynomial of degree 9 makes NUTS mix slowly under a diagonal mass matrix.",
                _bind_case("build_polynomial_case"),
            ),
            Case(
                "more-columns-than-rows",
                "Seven Fourier coefficients are fitted to 3 observations.",
                _bind_case("build_underdetermined_case"),
            ),
        ),
    ),
    Family(
        name="regression-weighted",
        kind=FamilyKind.WEIGHTED_REGRESSION,
        title="Weighted linear regression",
        prior="multivariate normal",
        likelihood="linear regression, known noise for each observation",
        formulas=_build_known_noise_formulas(r"\Lambda^{-1}", r"\Lambda"),
        citation=_GELMAN,
        problem=_bind_problem("build_known_noise_problem"),
        cases=(
            Case(
                "weighted",
                "A straight line is fitted to 8 observations of unequal weight.",
                _bind_case("build_weighted_case", 1),
            ),
            Case(
                "weighted-extreme",
                "The weights differ by a factor of up to 10,000.",
                _bind_case("build_weighted_case", 4),
            ),
        ),
    ),
    Family(
        name="regression-correlated-noise",
        kind=FamilyKind.CORRELATED_NOISE_REGRESSION,
        title="Linear regression with correlated noise",
        prior="multivariate normal",
        likelihood="linear regression, known noise covariance",
        formulas=_build_known_noise_formulas("C", "C^{-1}"),
        citation=_GELMAN,
        problem=_bind_problem("build_known_noise_problem"),
        cases=(
            Case(
                "correlated-noise",
                "Consecutive errors have correlation 0.6.",
                _bind_case("build_correlated_noise_case", 0.6),
            ),
            Case(
                "correlated-noise-extreme",
                "Consecutive errors have correlation 0.995.",
                _bind_case("build_correlated_noise_case", 0.995),
            ),
        ),
    ),
    Family(
        name="regression-unknown-noise",
        kind=FamilyKind.UNKNOWN_NOISE_REGRESSION,
        title="Linear regression with unknown noise",
        prior="normal-inverse-gamma",
        likelihood="linear regression, unknown noise",
        formulas=(
            Formula(
                "Prior",
                r"w \mid \sigma \sim \mathcal{N}(m_0, \sigma^2 V_0), \quad "
                r"\sigma^2 \sim \mathrm{InvGamma}(a_0, b_0)",
            ),
            _UNKNOWN_NOISE_LIKELIHOOD,
            _STUDENT_POSTERIOR,
            Formula(
                "Coefficients",
                r"V_N^{-1} = V_0^{-1} + \Phi^\top \Phi, \quad "
                r"m_N = V_N (V_0^{-1} m_0 + \Phi^\top t)",
            ),
            Formula("Noise shape", r"a_N = a_0 + \frac{N}{2}"),
            Formula(
                "Noise scale",
                r"b_N = b_0 + \frac{1}{2} \Vert t - \Phi m_N \Vert^2 "
                r"+ \frac{1}{2} (m_N - m_0)^\top V_0^{-1} (m_N - m_0)",
            ),
            _STUDENT_PREDICTIVE,
            Formula(
                "Evidence",
                r"p(t) = (2 \pi)^{-N/2} \sqrt{\frac{\det V_N}{\det V_0}} "
                r"\frac{b_0^{a_0} \Gamma(a_N)}{b_N^{a_N} \Gamma(a_0)}",
            ),
        ),
        citation="Bishop (2006), Pattern Recognition and Machine Learning, chapter 3",
        problem=_bind_problem("build_unknown_noise_problem"),
        cases=(
            Case(
                "unknown-noise",
                "A straight line and the noise variance are estimated from 12 observations.",
                _bind_case("build_unknown_noise_case"),
            ),
            Case(
                "unknown-noise-sparse",
                "Four coefficients are fitted to 2 observations, so the tails are heavy.",
                _bind_case("build_small_sample_case"),
            ),
        ),
    ),
    Family(
        name="regression-g-prior",
        kind=FamilyKind.G_PRIOR_REGRESSION,
        title="Linear regression under Zellner's g-prior",
        prior="Zellner's g",
        likelihood="linear regression, unknown noise",
        formulas=(
            Formula(
                "Prior",
                r"w \mid \sigma \sim \mathcal{N}(m_0, g \sigma^2 (\Phi^\top \Phi)^{-1}), \quad "
                r"\sigma^2 \sim \mathrm{InvGamma}(a_0, b_0)",
            ),
            _UNKNOWN_NOISE_LIKELIHOOD,
            _STUDENT_POSTERIOR,
            Formula("Least squares", r"\hat{w} = (\Phi^\top \Phi)^{-1} \Phi^\top t"),
            Formula(
                "Coefficients",
                r"V_N = \frac{g}{1 + g} (\Phi^\top \Phi)^{-1}, \quad "
                r"m_N = \frac{g \hat{w} + m_0}{1 + g}",
            ),
            Formula("Noise shape", r"a_N = a_0 + \frac{N}{2}"),
            Formula(
                "Noise scale",
                r"b_N = b_0 + \frac{1}{2} \Vert t - \Phi \hat{w} \Vert^2 "
                r"+ \frac{\Vert \Phi (\hat{w} - m_0) \Vert^2}{2 (1 + g)}",
            ),
            _STUDENT_PREDICTIVE,
        ),
        citation="Zellner (1986), On assessing prior distributions and Bayesian regression "
        "analysis with g-prior distributions",
        problem=_bind_problem("build_g_prior_problem"),
        cases=(
            Case(
                "g-prior",
                "The prior has the information of one of the 14 observations.",
                _bind_case("build_g_prior_case"),
            ),
            Case(
                "g-prior-strong",
                "A strong prior conflicts with the data, and the prior on the noise is 1 / sigma.",
                _bind_case("build_strong_g_prior_case"),
            ),
        ),
    ),
    Family(
        name="regression-reference",
        kind=FamilyKind.REFERENCE_PRIOR_REGRESSION,
        title="Linear regression under the reference prior",
        prior="1 / sigma (improper)",
        likelihood="linear regression, unknown noise",
        formulas=_build_improper_prior_formulas(r"\frac{1}{\sigma}", "N - M"),
        citation=_GELMAN,
        problem=_bind_problem("build_improper_prior_problem", prior="reference"),
        cases=(
            Case(
                "reference-prior",
                "A straight line is fitted to 20 observations.",
                _bind_case("build_improper_prior_case", "reference", 20),
            ),
            Case(
                "reference-prior-few",
                "A straight line is fitted to 7 observations, which leaves 5 degrees of freedom.",
                _bind_case("build_improper_prior_case", "reference", 7),
            ),
        ),
    ),
    Family(
        name="regression-flat",
        kind=FamilyKind.FLAT_PRIOR_REGRESSION,
        title="Linear regression under a flat prior",
        prior="flat (improper)",
        likelihood="linear regression, unknown noise",
        formulas=_build_improper_prior_formulas("1", "N - M - 1"),
        citation=_GELMAN,
        problem=_bind_problem("build_improper_prior_problem", prior="flat"),
        cases=(
            Case(
                "flat-prior",
                "A straight line is fitted to 20 observations.",
                _bind_case("build_improper_prior_case", "flat", 20),
            ),
            Case(
                "flat-prior-few",
                "A straight line is fitted to 8 observations, which leaves 5 degrees of freedom.",
                _bind_case("build_improper_prior_case", "flat", 8),
            ),
        ),
    ),
    Family(
        name="regression-several-outputs",
        kind=FamilyKind.MULTI_OUTPUT_REGRESSION,
        title="Linear regression with several outputs",
        prior="matrix-normal-inverse-Wishart",
        likelihood="linear regression, unknown noise covariance",
        formulas=(
            Formula(
                "Prior",
                r"W \mid \Sigma \sim \mathcal{MN}(M_0, V_0, \Sigma), \quad "
                r"\Sigma \sim \mathrm{InvWishart}(\nu_0, S_0)",
            ),
            Formula("Likelihood", r"T \mid W, \Sigma \sim \mathcal{MN}(\Phi W, I, \Sigma)"),
            Formula(
                "Posterior",
                r"W \mid \Sigma, T \sim \mathcal{MN}(M_N, V_N, \Sigma), \quad "
                r"\Sigma \mid T \sim \mathrm{InvWishart}(\nu_0 + N, S_N)",
            ),
            Formula(
                "Coefficients",
                r"V_N^{-1} = V_0^{-1} + \Phi^\top \Phi, \quad "
                r"M_N = V_N (V_0^{-1} M_0 + \Phi^\top T)",
            ),
            Formula(
                "Noise scale",
                r"S_N = S_0 + (T - \Phi M_N)^\top (T - \Phi M_N) "
                r"+ (M_N - M_0)^\top V_0^{-1} (M_N - M_0)",
            ),
            Formula(
                "Predictive, conditional on the noise covariance",
                r"\tilde{T} \mid \Sigma, T \sim \mathcal{MN}(\tilde{\Phi} M_N, "
                r"\tilde{\Phi} V_N \tilde{\Phi}^\top + I, \Sigma)",
            ),
        ),
        citation="Rossi, Allenby and McCulloch (2005), Bayesian Statistics and Marketing",
        problem=_bind_problem("build_multi_output_problem"),
        cases=(
            Case(
                "two-outputs",
                "Two straight lines are fitted to outputs with correlated noise.",
                _bind_case("build_multi_output_case", 10, 0.4),
            ),
            Case(
                "two-outputs-tied",
                "Two straight lines are fitted to 3 observations with noise correlation -0.9.",
                _bind_case("build_multi_output_case", 3, -0.9),
            ),
        ),
    ),
)
