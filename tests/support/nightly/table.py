"""The results as Markdown."""

import collections

from widend._markdown import plain, table


def verdict(reports):
    """The result, and the reason for any but a pass."""
    for report in reports:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            message = crash.message if crash else str(report.longrepr)
            return "failed", message.splitlines()[0][:200]
        if report.skipped:
            return "skipped", report.longrepr[2].removeprefix("Skipped: ")
    return "passed" if reports else "not run", ""


def elapsed(results):
    """The seconds in which some case was running."""
    facts = [dict(reports[0].user_properties) for reports in results.values() if reports]
    total = end = 0
    for begun, ended in sorted((own["begun"], own["ended"]) for own in facts):
        total, end = total + max(0, ended - max(begun, end)), max(end, ended)
    return total


def markdown(results, operators):
    """Both are by case: its reports, and the operators that it is a case of."""
    verdicts = {case: verdict(reports) for case, reports in results.items()}
    counts = collections.Counter(result for result, _ in verdicts.values())
    every = set().union(*operators.values())
    short = set().union(*(operators[case] for case, v in verdicts.items() if v[0] != "passed"))
    seconds = {case: sum(r.duration for r in reports) for case, reports in results.items()}
    reasons = collections.Counter(why for result, why in verdicts.values() if result == "skipped")

    def row(case):
        facts = dict(results[case][0].user_properties) if results[case] else {}
        sizes = [facts.get(f"{k}_gib") for k in ("peak", "declared", "disk", "declared_disk")]
        cells = ["" if size is None else f"{size:.1f}" for size in sizes]
        return [
            case.rpartition("/")[2],
            ": ".join(filter(None, verdicts[case])),
            f"{seconds[case]:.1f}",
            *cells,
        ]

    heads = [
        "Case",
        "Result",
        "Time (s)",
        "Peak memory (GiB)",
        "Declared",
        "Disk (GiB)",
        "Declared",
    ]
    lines = [
        "# Nightly results\n",
        f"{', '.join(f'{count} {result}' for result, count in counts.most_common())}, "
        f"in {elapsed(results) / 60:.0f} minutes. "
        f"{len(every - short)} of {len(every)} operators passed all their cases.\n",
        *(f"- {count} skipped: {plain(why)}\n" for why, count in reasons.most_common()),
        table(heads, map(row, results), texts=2),
    ]
    return "\n".join(lines) + "\n"
