"""The results so far, kept on disk so that a run can be resumed."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

import widend

VERSION = 2


def fingerprint(case_ids):
    """It changes with the selection, the build and the tests."""
    roots = Path(widend.__file__).parent, Path(__file__).parents[2]
    files = sorted(
        f for root in roots for suffix in ("py", "so") for f in root.rglob(f"*.{suffix}")
    )
    facts = [*case_ids, *(f"{file} {file.stat().st_mtime_ns}" for file in files)]
    return hashlib.sha256("\n".join(facts).encode()).hexdigest()


class Journal:
    """A line for each case that ended. A later line replaces an earlier one."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self.unfinished = folder / "journal.jsonl", folder / "unfinished"
        self.reports = {}
        for line in self.path.read_text().splitlines() if self.path.exists() else []:
            with contextlib.suppress(ValueError):  # A kill may have cut the line.
                entry = json.loads(line)
                if entry["version"] == VERSION:
                    self.reports[entry["case"]] = entry["reports"]

    def begin(self, case_ids, resume):
        """Returns the reports that stand: those of an interrupted run of the same, or with
        `resume` of any earlier run. Only passes do."""
        own = fingerprint(case_ids)
        resume |= self.unfinished.exists() and self.unfinished.read_text() == own
        for case in case_ids:
            reports = self.reports.get(case)
            if reports and not (resume and all(r["outcome"] == "passed" for r in reports)):
                self.add(case, [])
        self.unfinished.write_text(own)
        return {case: self.reports[case] for case in case_ids if self.reports.get(case)}

    def add(self, case, reports):
        self.reports[case] = reports
        with self.path.open("a") as file:
            file.write("\n" + json.dumps({"version": VERSION, "case": case, "reports": reports}))
            file.flush()
            os.fsync(file.fileno())

    def finish(self):
        self.unfinished.unlink(missing_ok=True)
