"""The rows that the benchmark prints. docs/performance.md has some of them."""

HEAD = "| Measure | kubectl proxy | This proxy | Target | Met |\n|---|---|---|---|---|"


def _figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def beside(measure, theirs, ours, times, peer=""):
    """Ours may be at most `times` theirs. `peer` says whose that is, if not kubectl proxy's."""
    label = f"{_figure(theirs)} ({peer})" if peer else _figure(theirs)
    cells = label, f"{_figure(ours)} ({ours / theirs:.2f}x)", f"{times}x"
    _row(measure, *cells, ours <= theirs * times)


def against_direct(measure, direct, ours, times):
    beside(measure, direct, ours, times, "no proxy")


def limited(measure, theirs, ours, limit=None):
    cells = "" if theirs is None else _figure(theirs), _figure(ours)
    _row(measure, *cells, *(("", None) if limit is None else (_figure(limit), ours <= limit)))


def _row(measure, theirs, ours, target, met):
    verdict = {True: "yes", False: "**no**", None: ""}[met]
    print(f"| {measure} | {theirs} | {ours} | {target} | {verdict} |", flush=True)
