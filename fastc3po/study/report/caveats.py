"""What a reader must know before trusting a comparison."""

from collections.abc import Iterator

from fastc3po.study.report.comparison import Comparison
from fastc3po.study.report.figures import COLOURS
from fastc3po.study.text import counted


def caveats(comparison: Comparison) -> Iterator[str]:
    variants = comparison.variants
    records = [record for variant in variants for record in variant.records]
    scores = [seed for variant in variants for seed in variant.scores]

    if unfinished := sum(not record.finished for record in records):
        yield f"Unfinished, so in the curves only: {counted(unfinished, 'run')}."
    unevaluated = [record for record in records if record.finished and not record.scores]
    advice = {
        False: "Add --episodes 1000 to evaluate them.",
        True: "They need their Python code, so call Run.evaluate on each.",
    }
    for has_code, way_out in advice.items():
        if count := sum(record.has_code == has_code for record in unevaluated):
            yield f"Not evaluated, so in the curves only: {counted(count, 'run')}. {way_out}"
    for variant in variants:
        if variant.sample.limit_kept is False:
            cost, where = (
                variant.sample.limited_cost,
                " in its tail" * (variant.sample.tail_share < 1),
            )
            yield f"{variant.label} broke its limit, at a mean cost of {cost:.4g}{where}."
    if any(record.settings.penalty != comparison.penalty for record in records):
        yield (
            f"All outcomes here use the penalty {comparison.penalty:g}, which not every run was "
            "trained with. Choose another with --penalty."
        )
    if len({len(seed.returns) for seed in scores}) > 1:
        yield "The runs were evaluated on different numbers of episodes. --episodes evens them."
    for variant in variants:
        if repeats := len(variant.records) - len({record.trial for record in variant.records}):
            yield f"{variant.label} has {counted(repeats, 'repeat')} of a seed, counted once."
    diverged = sum(seed.diverged for seed in scores)
    dropped = sum(seed.dropped_contacts for seed in scores)
    if diverged or dropped:
        yield (
            f"In evaluation, {counted(diverged, 'episode')} diverged, and the simulator dropped "
            f"{counted(dropped, 'contact')}."
        )
    if len(variants) > len(COLOURS):
        yield f"The figure shows the first {len(COLOURS)} of the {len(variants)} variants."
