"""Verdicts of the density identity on generated models, against an independent oracle's labels."""

import argparse
import multiprocessing
import signal
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pprint import pprint
from types import FrameType

from benchmarks.measurement import ROOT, print_header, print_row

# The generator is a test package, which only pytest adds to `sys.path`.
sys.path.insert(0, str(ROOT / "tests"))

from model_generator.oracle import MAX_CORRECT_DISTANCE, MIN_INCORRECT_DISTANCE
from model_generator.outcomes import CpuTimeout, Evaluation, Outcome, check_pair, evaluate_pair
from model_generator.pairs import generate_pair

CPU_TIMEOUT_SECONDS = 30


def _raise_timeout(signal_number: int, frame: FrameType | None) -> None:
    raise CpuTimeout(f"No verdict after {CPU_TIMEOUT_SECONDS} s of CPU time.")


def _start_cpu_timer() -> None:
    signal.signal(signal.SIGPROF, _raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, CPU_TIMEOUT_SECONDS)


def _evaluate_index(index: int) -> Evaluation:
    try:
        with warnings.catch_warnings(action="ignore"):
            _start_cpu_timer()
            return evaluate_pair(generate_pair(index))
    except Exception as error:
        error.add_note(f"The generator failed at index {index}.")
        raise
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _print_table(
    title: str, evaluations: Sequence[Evaluation], get_group: Callable[[Evaluation], str]
) -> None:
    groups: dict[str, Counter[Outcome]] = defaultdict(Counter)
    for evaluation in evaluations:
        groups[get_group(evaluation)][evaluation.outcome] += 1
    totals = Counter(evaluation.outcome for evaluation in evaluations)
    print()
    print_header(
        title, "Pairs", *(outcome.capitalize() for outcome in Outcome), "Inconclusive fraction"
    )
    for group, counts in [*sorted(groups.items()), ("All", totals)]:
        inconclusive_fraction = counts[Outcome.INCONCLUSIVE] / counts.total()
        print_row(
            group,
            counts.total(),
            *(counts[outcome] for outcome in Outcome),
            f"{inconclusive_fraction:.1%}",
        )


def run_study(indices: range, worker_count: int) -> bool:
    """Print each outcome that is not correct, then the tables. Return whether any is a defect."""
    evaluations = []
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn")) as executor:
        # Two consecutive indices share a model, which a worker then builds once.
        for evaluation in executor.map(_evaluate_index, indices, chunksize=2):
            evaluations.append(evaluation)
            if evaluation.outcome is not Outcome.CORRECT:
                print(evaluation, flush=True)
    print(
        f"\nIndices {indices[0]} to {indices[-1]}. In total variation, correct claims are within "
        f"{MAX_CORRECT_DISTANCE:g} of the posterior and mutations at least "
        f"{MIN_INCORRECT_DISTANCE:g} from it."
    )
    _print_table("Model", evaluations, lambda evaluation: evaluation.model_kind)
    _print_table("Mutation", evaluations, lambda evaluation: evaluation.mutation_kind)
    return any(evaluation.outcome.is_defect for evaluation in evaluations)


def show_pair(index: int) -> None:
    """Print the pair's values and check it, with no exception handler."""
    pair = generate_pair(index)
    print(pair.description, f"Total variation: {pair.distance:.3g}", sep="\n")
    for block, specification in zip(pair.problem.blocks, pair.specifications, strict=True):
        print(f"\nBlock {block.name}:")
        pprint({key: value for key, value in vars(block).items() if not key.startswith("_")})
        if specification is not block.correct_specification:
            print("Mutated specification:")
            pprint(specification)
    print(f"\n{pair.model.str_repr()}\n\nClaim: {pair.claim}\n", flush=True)
    _start_cpu_timer()
    result = check_pair(pair)
    print(f"Expected: {'pass' if pair.is_correct else 'fail (derivation)'}")
    print(f"Actual: {result.verdict} ({result.blame})\n{result.message}")
    for check in result.checks:
        print(f"  {check.name}: {check.status}: {check.detail}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="first index (default: 0)")
    parser.add_argument("--count", type=int, default=5000, help="number of pairs (default: 5000)")
    parser.add_argument("--workers", type=int, default=2, help="number of processes (default: 2)")
    parser.add_argument("--show", type=int, metavar="INDEX", help="print and check one pair")
    arguments = parser.parse_args()
    for name, minimum in dict(start=0, count=1, workers=1, show=0).items():
        value = getattr(arguments, name)
        if value is not None and value < minimum:
            parser.error(f"--{name} must be an integer >= {minimum}; got {value}.")
    if arguments.show is not None:
        show_pair(arguments.show)
    elif run_study(range(arguments.start, arguments.start + arguments.count), arguments.workers):
        sys.exit(1)


if __name__ == "__main__":
    main()
