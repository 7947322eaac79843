"""Reports of format 1 may call a flip established with no test, and a best n a peak within its noise."""

from wmaudit.core.stored import Json
from wmaudit.results.curves import has_peak


def without_untested_claims(report: Json) -> Json:
    if report.get("question"):  # it is of a later release
        return report
    if not any(has_peak(group) for group in report["groups"]):
        report = report | {
            "next_steps": [each.replace(" peaks at ", " is best at ") for each in report["next_steps"]]
        }
    if report["reference_uncertainty"] != "exact":
        return report

    def observed(entry: Json) -> Json:
        pairs = [pair | {"established": False} for pair in entry["worst_pairs"]]
        return entry | {
            "worst_pairs": pairs,
            "established_pairs": [],
            "inversions": entry["inversions"] | {"established": 0},
        }

    findings = [
        each | {"evidence": "observed", "statement": each["statement"].replace("Established:", "Observed:")}
        for each in report["findings"]
    ]
    summary = report["summary"].replace(" established.", " observed.")
    entries = {key: list(map(observed, report[key])) for key in ("groups", "models")}
    return observed(report) | entries | {"findings": findings, "summary": summary}
