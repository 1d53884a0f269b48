"""A report's tables as LaTeX. The file needs no package, and compiles alone or by \\input."""

import unicodedata
from collections.abc import Iterator, Sequence

from fastc3po.study.report.across import Across
from fastc3po.study.report.benchmark import Benchmark, Cell, Spread
from fastc3po.study.report.comparison import Comparison, Sample
from fastc3po.study.report.transfer import Transfer
from fastc3po.study.statistics import Estimate
from fastc3po.study.text import printable

_OPENING = r"""% fastc3po report. Compile this file, or \input it, or copy a table from it.
\expandafter\ifx\csname @onlypreamble\expandafter\endcsname\csname @notprerr\endcsname
  \def\reportBegin{}\def\reportEnd{}\def\reportBreak{}
\else
  \def\reportBegin{\documentclass{article}\textwidth 18cm\oddsidemargin -0.8cm\begin{document}}
  \def\reportEnd{\end{document}}\def\reportBreak{\clearpage}
\fi\reportBegin
"""
_INTERVALS = r"$\pm$ gives the 95\% interval over seeds."
_ROWS_A_TABLE, _METHODS_A_TABLE = 30, 3
_ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"\\texttt{{\\char{ord(char)}}}" for char in '\\^~<>|"'},
    **{"`": r"\texttt{\char18}", "-": "-{}", "ß": r"\ss{}", "ø": r"\o{}", "×": r"$\times$"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψω",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "  # noqa: SIM905
        "upsilon phi chi psi omega".split(),
        strict=True,
    )
)


def format_latex(
    benchmark: Benchmark,
    comparisons: Sequence[Comparison],
    transfers: Sequence[Transfer],
    across: Across | None,
) -> bytes:
    lines = [_OPENING, *_benchmark(benchmark)]
    measures = ["Return", "Cost", "Outcome", r"Its CVaR 5\%", "Limit"]
    for each in comparisons:
        rows = [
            [escape(variant.label), str(len(variant.scores)), *_cells(variant.sample)]
            for variant in each.variants
            if variant.scores
        ]
        outcome = rf"Outcome is return $- {each.penalty:g} \times$ cost."
        caption = f"{escape(each.task)}. {outcome} {_INTERVALS}"
        lines += _table(caption, ["Variant", "Seeds", *measures], rows)
    for comparison in dict.fromkeys(each.comparison for each in transfers):
        rows = [
            [f"{escape(each.variant.label)} on {escape(title)}", *_cells(sample)]
            for each in transfers
            if each.comparison is comparison
            for title, sample in each.samples.items()
        ]
        caption = f"Trained on {escape(comparison.task)}, and tested on each task. {_INTERVALS}"
        lines += _table(caption, ["Variant and task", *measures], rows)
    if across:
        lines += _across(across)
    return "\n".join([*lines, r"\reportEnd", ""]).encode("ascii")


def escape(text: str) -> str:
    """As ASCII. What LaTeX's own fonts lack is spelt as its code point."""
    return "".join(map(_escape_one, unicodedata.normalize("NFC", printable(text))))


def _escape_one(char: str) -> str:
    if char in _ESCAPES or char.isascii():
        return _ESCAPES.get(char, char)
    if char.isspace():
        return "~"
    if char in _GREEK:
        return f"$\\{_GREEK[char]}$"
    letter, accent = (parts := unicodedata.normalize("NFD", char))[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"[U+{ord(char):04X}]"


def _benchmark(benchmark: Benchmark) -> Iterator[str]:
    caption = (
        r"Mean return and cost, $\pm$ the standard deviation over seeds. $\dagger$ broke its cost "
        r"limit, and $\ast$ did so on some seeds. Bold is the best return within the limit."
    )
    for first in range(0, len(benchmark.methods), _METHODS_A_TABLE):
        methods = benchmark.methods[first : first + _METHODS_A_TABLE]
        names = [
            rf"\multicolumn{{2}}{{p{{0.19\linewidth}}}}{{\centering {{{escape(each)}}}}}"
            for each in methods
        ]
        rows = [
            [escape(task), *(text for each in methods for text in _pair(cells.get(each)))]
            for task, cells in benchmark.rows.items()
        ]
        yield from _table(caption, ["Task", *["Return", "Cost"] * len(methods)], rows, names)


def _pair(cell: Cell | None) -> tuple[str, str]:
    if cell is None:
        return "", ""
    mark = r"^\dagger" if cell.limit_kept is False else r"^\ast" if cell.seeds_over_limit else ""
    returns = rf"\mathbf{{{_spread(cell.returns)}}}" if cell.is_best else _spread(cell.returns)
    return f"${returns}$", f"${_spread(cell.costs)}{mark}$"


def _spread(spread: Spread) -> str:
    return f"{spread.mean:.1f}" + ("" if spread.std is None else rf" \pm {spread.std:.1f}")


def _across(across: Across) -> Iterator[str]:
    count = len(across.tasks)
    rows = [
        [
            escape(each.label),
            *map(_number, each.iqm.values()),
            "" if each.limits_kept is None else f"{each.limits_kept} of {count}",
        ]
        for each in across.variants
    ]
    headings = ["Variant", "Normalised outcome", "Outcome", "Return", "Cost", "Limits kept"]
    yield from _table(f"Interquartile means over {count} tasks. {_INTERVALS}", headings, rows)
    order = [each.label for each in across.variants]
    rows = [
        [
            f"{escape(ours)} over {escape(theirs)}",
            f"{value:.2f}",
            "" if low is None else f"{low:.2f} to {high:.2f}",
        ]
        for (ours, theirs), (value, low, high) in across.improvements.items()
        if order.index(ours) < order.index(theirs)
    ]
    caption = f"The probability of improvement in mean outcome, over {count} tasks."
    yield from _table(caption, ["Variants", "Probability", r"95\% interval"], rows)


def _cells(sample: Sample) -> list[str]:
    found, limit = sample.statistics, ""
    if sample.cost_limit is not None:
        limit = f"{escape(sample.limit_name)}, {'kept' if sample.limit_kept else 'broken'}"
    means = (found[measure]["mean"] for measure in ("return", "cost", "outcome"))
    return [*map(_number, (*means, found["outcome"]["cvar05"])), limit]


def _number(estimate: Estimate) -> str:
    reach = "" if estimate.high is None else rf" \pm {estimate.high - estimate.value:.2f}"
    return f"${estimate.value:.2f}{reach}$"


def _table(
    caption: str, headings: list[str], rows: list[list[str]], above: Sequence[str] = ()
) -> Iterator[str]:
    for first in range(0, len(rows), _ROWS_A_TABLE):
        yield rf"\begin{{table}}[htbp]\centering\footnotesize\caption{{{caption}}}\smallskip"
        yield rf"\begin{{tabular}}{{p{{0.24\linewidth}}{'r' * (len(headings) - 1)}}}\hline"
        if above:
            yield " & ".join(["", *above]) + r" \\"
        yield " & ".join(headings) + r" \\ \hline"
        for name, *cells in rows[first : first + _ROWS_A_TABLE]:
            yield " & ".join([rf"\raggedright {{{name}}}", *cells]) + r" \\"
        yield "\\hline\\end{tabular}\\end{table}\\reportBreak\n"
