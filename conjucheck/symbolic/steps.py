"""The steps of a derivation, and their layout as text, LaTeX and HTML."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from markupsafe import Markup

from conjucheck.backends.expression_graph import InputKind
from conjucheck.reporting import escape_control_characters
from conjucheck.symbolic.algebra import create_entry, get_names
from conjucheck.symbolic.formulas import ArrayFormula, Factor, Solution
from conjucheck.symbolic.log_joint import LogJoint
from conjucheck.symbolic.printing import (
    escape_latex,
    format_latex,
    format_latex_name,
    format_text,
)

_MAX_LISTED_ENTRIES = 6


@dataclass(frozen=True)
class Line:
    """One formula in both notations. `latex` is None for a sentence."""

    text: str
    latex: str | None = None


@dataclass(frozen=True)
class Step:
    title: str
    lines: tuple[Line, ...]


def _build_equation(left: sympy.Basic, right: sympy.Basic) -> Line:
    return Line(
        f"{format_text(left)} = {format_text(right)}",
        f"{format_latex(left)} = {format_latex(right)}",
    )


def build_definition(name: str, formula: ArrayFormula) -> Line:
    if isinstance(formula.expression, sympy.Inverse):
        symbol = sympy.MatrixSymbol(name, *formula.expression.shape)
        return _build_equation(sympy.Inverse(symbol), formula.expression.arg)
    return _build_equation(create_entry(name, formula.indices), formula.expression)


def _get_event_index(factor: Factor, formula: ArrayFormula) -> tuple[sympy.Symbol, ...]:
    """Return the index that runs over the categories of a Dirichlet or a categorical."""
    return formula.indices[len(factor.indices) :]


def format_distribution(factor: Factor) -> str:
    arguments = (
        f"{create_entry(name, _get_event_index(factor, formula))}={format_text(formula.expression)}"
        for name, formula in factor.parameters.items()
    )
    return f"{factor.distribution_type.__name__}({', '.join(arguments)})"


def build_factor_line(factor: Factor) -> Line:
    entry = create_entry(factor.name, factor.indices)
    text, latex = format_text(entry), format_latex(entry)
    if factor.parents:
        text += f" | {', '.join(factor.parents)}"
        latex += rf" \mid {', '.join(map(format_latex_name, factor.parents))}"
    arguments = r",\ ".join(
        rf"\mathrm{{{name}}}{''.join(f'_{{{i}}}' for i in _get_event_index(factor, formula))}"
        f" = {format_latex(formula.expression)}"
        for name, formula in factor.parameters.items()
    )
    family = rf"\operatorname{{{factor.distribution_type.__name__}}}"
    return Line(
        f"{text} ~ {format_distribution(factor)}", rf"{latex} \sim {family}\left({arguments}\right)"
    )


def _build_coefficient_line(statistic: sympy.Expr, value: sympy.Expr) -> Line:
    text, latex = format_text(statistic), format_latex(statistic)
    if statistic == 1:  # a discrete variable
        text, latex = "log weight", r"\text{log weight}"
    return Line(f"{text}: {format_text(value)}", rf"{latex} :\ {format_latex(value)}")


def build_result_lines(solution: Solution) -> tuple[Line, ...]:
    return (
        *map(build_factor_line, reversed(solution.factors)),
        *(build_definition(name, formula) for name, formula in solution.definitions.items()),
    )


def build_log_joint_step(log_terms: Mapping[str, sympy.Expr]) -> Step:
    lines = (
        Line(
            f"log p({name}) = {format_text(term)}",
            rf"\log p({format_latex_name(name)}) = {format_latex(term)}",
        )
        for name, term in log_terms.items()
    )
    return Step("The log joint is the sum of these terms, each given its parents", tuple(lines))


def generate_factor_steps(solution: Solution) -> Iterator[Step]:
    for position, factor in enumerate(solution.factors):
        lines = tuple(_build_coefficient_line(*pair) for pair in factor.statistics)
        earlier_names = ", ".join(earlier.name for earlier in solution.factors[:position])
        prefix = f"With {earlier_names} integrated out, the" if position else "The"
        yield Step(
            f"{prefix} sufficient statistics of {factor.name}, with their coefficients", lines
        )
        definitions = (build_definition(*item) for item in factor.definitions.items())
        family = factor.distribution_type.__name__
        yield Step(f"These identify the family {family}", (build_factor_line(factor), *definitions))


def build_evidence_step(log_evidence: sympy.Expr) -> Step:
    text, latex = format_text(log_evidence), format_latex(log_evidence)
    line = Line(f"log p(data) = {text}", rf"\log p(\mathrm{{data}}) = {latex}")
    return Step("The log evidence is the remainder", (line,))


def describe_generated_names(log_joint: LogJoint, names: frozenset[str]) -> list[str]:
    """Return a clause for each of `names` that the model does not define."""
    clauses = []
    for dimension, size in log_joint.sizes.items():
        owners = [
            f"len({name})" if shape.index(size) == 0 else f"{name}.shape[{shape.index(size)}]"
            for name, shape in log_joint.notation.shapes.items()
            if size in shape
        ]
        if size.name in names:
            clauses.append(f"{size} = {min(owners, key=_rank_owner, default=dimension.length)}")
    for entry in log_joint.graph.inputs:
        if entry.name not in names or entry.name in log_joint.graph.model_names:
            continue
        if entry.kind is InputKind.DERIVED:
            clauses.append(f"{entry.name} is computed from the data")
        elif entry.value.size > _MAX_LISTED_ENTRIES:
            clauses.append(f"{entry.name} is the constant array of shape {entry.value.shape}")
        else:
            values = np.array2string(
                entry.value, separator=", ", formatter={"all": "{:.6g}".format}
            )
            clauses.append(f"{entry.name} = {' '.join(values.split())}")
    return clauses


def _rank_owner(text: str) -> bool:
    return not text.startswith("len(")


def get_solution_names(solution: Solution) -> frozenset[str]:
    """Return the names that are visible in the parameters and definitions."""
    formulas = [*solution.definitions.values()]
    formulas += [formula for factor in solution.factors for formula in factor.parameters.values()]
    return frozenset().union(*(get_visible_names(formula.expression) for formula in formulas))


def get_visible_names(expression: sympy.Basic) -> frozenset[str]:
    """Return the names in `expression`, except those of sizes that printing omits."""
    if isinstance(expression, sympy.Sum):
        return get_visible_names(expression.function)
    if isinstance(expression, sympy.Identity | sympy.OneMatrix | sympy.ZeroMatrix):
        return frozenset()
    if isinstance(expression, sympy.FunctionMatrix):
        return get_visible_names(expression.lamda.expr)
    if isinstance(expression, sympy.Symbol | sympy.MatrixSymbol):
        return get_names(expression)
    return frozenset().union(*map(get_visible_names, expression.args))


def render_text(steps: Sequence[Step]) -> str:
    blocks = (
        "\n".join([_punctuate(step), *(f"  {line.text}" for line in step.lines)]) for step in steps
    )
    return escape_control_characters("\n\n".join(blocks), keep_newlines=True)


def render_latex(steps: Sequence[Step]) -> str:
    rows = []
    for step in steps:
        rows.append(rf"&\text{{{escape_latex(_punctuate(step), is_text=True)}}}")
        for line in step.lines:
            latex = line.latex or rf"\text{{{escape_latex(line.text, is_text=True)}}}"
            rows.append(rf"&\quad {latex}")
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def render_html(steps: Sequence[Step]) -> str:
    from conjucheck.reporting.mathml import render_mathml

    parts = []
    for step in steps:
        parts.append(Markup("<p>{}</p>").format(_punctuate(step)))
        parts += [
            Markup('<p style="margin-left: 2em; overflow-x: auto">{}</p>').format(
                line.text if line.latex is None else render_mathml(line.latex)
            )
            for line in step.lines
        ]
    return str(Markup("<div>{}</div>").format(Markup("").join(parts)))


def _punctuate(step: Step) -> str:
    return f"{step.title}:" if step.lines else step.title
