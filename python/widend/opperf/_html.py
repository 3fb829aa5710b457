"""A report as one HTML file, with charts in SVG. It has no script, and loads nothing."""

import math
from collections.abc import Callable, Sequence
from html import escape

from widend.opperf import _report
from widend.opperf._report import Report, Row

_STYLE = """
:root { color-scheme: light dark; --ink: #1d2330; --soft: #5c6678; --line: #d9dde5; --page: #fff;
        --forward: #2767c5; --backward: #8fb4e8; --behind: #c4462d; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8f0; --soft: #9aa4b6; --line: #343b49; --page: #14171e; --forward: #5b9bf5;
          --backward: #35578a; --behind: #ee7b63; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
       max-width: 1180px; margin: 2em auto; padding: 0 1em; }
h2 { margin-top: 2em; border-bottom: 1px solid var(--line); }
p, figcaption, li { color: var(--soft); overflow-wrap: anywhere; }
p { margin: .3em 0; }
nav a { margin-right: .8em; color: var(--forward); display: inline-block; }
.charts { display: flex; flex-wrap: wrap; gap: 1em 2em; margin: 1em 0; }
figure { margin: 0; flex: 0 1 560px; }
svg { width: 100%; font-size: 12px; fill: var(--ink); }
.forward, .step { fill: var(--forward); }
.backward { fill: var(--backward); }
.behind { fill: var(--behind); }
line { stroke: var(--soft); stroke-dasharray: 3 3; }
.table { overflow-x: auto; }
table { border-collapse: collapse; width: 100%;
        font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: .25em .6em; border-bottom: 1px solid var(--line); text-align: right; }
:is(th, td):nth-child(-n + 3) { text-align: left; }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_WIDTH, _LABELS, _BARS, _STEP = 560, 210, 300, 18


def _chart(
    caption: str,
    bars: Sequence[tuple[Row, float, str]],
    scale: Callable[[float], float],
    origin: float,
    mark: tuple[float, str],
) -> str:
    """Each bar is a row, its value and that as text. `scale` maps a value into [0, 1]."""

    def x(value: float) -> float:
        return round(_LABELS + _BARS * min(1, max(0, scale(value))), 1)

    height, parts = _STEP * (len(bars) + 1) + 4, []
    for number, (row, value, text) in enumerate(bars, 1):
        y, (left, right) = _STEP * number, sorted((x(origin), x(value)))
        name, kind = _report.label(row), "behind" if value < origin else row["phase"]
        short = name if len(name) <= 32 else f"{name[:15]}…{name[-16:]}"
        parts.append(
            f"<g><title>{escape(name)}: {escape(row['inputs'])}</title>"
            f'<text x="{_LABELS - 8}" y="{y + 12}" text-anchor="end">{escape(short)}</text>'
            f'<rect class="{escape(kind)}" x="{left}" y="{y + 2}"'
            f' width="{max(right - left, 1):.1f}" height="13"/>'
            f'<text x="{right + 5}" y="{y + 12}">{escape(text)}</text></g>'
        )
    at = x(mark[0])
    return (
        f'<figure><figcaption>{caption}</figcaption><svg viewBox="0 0 {_WIDTH} {height}" role="img"'
        f' aria-label="{caption}"><line x1="{at}" x2="{at}" y1="15" y2="{height}"/>'
        f'<text x="{at}" y="11" text-anchor="middle">{escape(mark[1])}</text>'
        f"{''.join(parts)}</svg></figure>"
    )


def _charts(report: Report, rows: Sequence[Row]) -> str:
    copy, charts = report["copy_gb_per_s"], []
    rates = [(row, row["gb_per_s"], f"{row['gb_per_s']:.1f}") for row in rows if row["gb_per_s"]]
    ratios = [(row, row["speedup"], f"{row['speedup']:.2f}x") for row in rows if row["speedup"]]
    if rates:
        mark = copy, f"a copy: {copy:.1f}"
        charts.append(_chart("GB/s", rates, lambda rate: rate / (1.5 * copy), 0, mark))
    if ratios:
        caption = "The fastest peer's time over widend's, on a log scale"
        charts.append(_chart(caption, ratios, lambda x: (math.log2(x) + 3) / 8, 1, (1, "equal")))
    return f'<div class="charts">{"".join(charts)}</div>'


def _each(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _section(report: Report, number: int, category: str, rows: Sequence[Row]) -> str:
    heads, cells = _report.table(report, rows)
    body = "\n".join(f"<tr>{_each('td', row)}</tr>" for row in cells)
    return (
        f'<h2 id="part{number}">{escape(category)}</h2>{_each("p", _report.summary(rows))}\n'
        f'{_charts(report, rows)}\n<div class="table"><table><tr>{_each("th", heads)}</tr>\n{body}'
        "</table></div>"
    )


def page(report: Report) -> str:
    groups, remarks = list(enumerate(_report.by_category(report).items())), _report.remarks(report)
    links = "".join(f'<a href="#part{number}">{escape(name)}</a>' for number, (name, _) in groups)
    overall = [] if "model" in report else _report.summary(report["results"])
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>widend opperf</title><style>{_STYLE}</style>",
        f"<h1>widend opperf, {escape(report['date'])}</h1>",
        _each("p", [*_report.method(report), *overall]),
        f"<nav>{links}</nav>",
        *(_section(report, number, *group) for number, group in groups),
        f"<h2>Remarks</h2><ul>{_each('li', remarks)}</ul>" * bool(remarks),
    ]
    return "\n".join(lines) + "</html>"
