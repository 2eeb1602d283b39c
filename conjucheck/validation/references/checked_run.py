"""A run of NUTS that was tested against its model, for a `Reference` to summarise."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conjucheck.backends.protocol import Model
from conjucheck.errors import InputError, format_unknown_variable
from conjucheck.random_streams import Stream, create_generator
from conjucheck.readers.draws.layouts import ParsedDraws
from conjucheck.result import Result
from conjucheck.validation.comparison.sequential_test import DEFAULT_MAX_VALUE_COUNT
from conjucheck.validation.coverage import finalise_result
from conjucheck.validation.draw_comparison import (
    AUTO_SAMPLER,
    DrawRequest,
    add_model_comparison,
    count_affordable_draws,
)
from conjucheck.validation.options import DEFAULT_DRAWS, parse_comparison_options

# NUTS evaluates about this many gradients for each draw.
_STEP_COUNT = 8


def run_checked_sampler(
    model: Model, names: Sequence[str] | None, seed: int | None, max_draw_count: int
) -> ParsedDraws:
    """Return the draws of `names`, or of the free variables. Raise InputError unless they pass."""
    names, known_names = names or model.free_names, [*model.free_names, *model.deterministic_names]
    for name in sorted({*names} - {*known_names}):
        raise InputError(f"`variables` has {name!r}, {format_unknown_variable(name, known_names)}")
    options = parse_comparison_options(seed)
    for description in model.find_transform_errors(
        create_generator(options.seed, Stream.IDENTITY)
    ).values():
        raise InputError(f"The model cannot be sampled correctly. {description}")
    draw_count = np.clip(
        count_affordable_draws(model, options) // _STEP_COUNT, DEFAULT_DRAWS, max_draw_count
    )
    draw_count = min(
        draw_count, DEFAULT_MAX_VALUE_COUNT // (options.chains * model.density.origin.size)
    )
    request = DrawRequest(AUTO_SAMPLER, None, replace(options, draws=int(draw_count)))
    result = add_model_comparison(
        Result("record", "pass", None, ""), model, request, None, needs_free_variables=True
    )
    result = finalise_result(result, "statistical", [request.requirement])
    if result.verdict != "pass" or (draws := result.draws) is None:
        raise InputError(f"The model's NUTS run cannot be recorded. {result.message}")
    values = dict(draws.values)
    if missing_names := [name for name in names if name not in values]:
        if (transform := model.build_draw_transform(missing_names, values.keys())) is None:
            raise InputError(f"{missing_names[0]!r} is constant, so it cannot be recorded.")
        values |= transform.evaluate_draws(draws)
    axes = {name: axes for name, axes in model.axes.items() if name in names}
    return ParsedDraws(replace(draws, values={name: values[name] for name in names}), axes, (), ())
