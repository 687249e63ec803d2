"""The JSON of scan, rehearse, check and update. Keys may be added, but none may change."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from mcutil.catalog.fixes import FixStatus
from mcutil.images.scan import ScannedFile, ScannedUpdate
from mcutil.microcode.signature import Signature
from mcutil.microcode.update import Vendor, hex_or_none

if TYPE_CHECKING:
    from mcutil.rehearsal.run import Run
    from mcutil.update.check.report import CheckReport
    from mcutil.update.run import Outcome
    from mcutil.update.summary import CpuChange

Json = dict[str, object]


def scan_json(file: ScannedFile) -> Json:
    updates = [_scanned_update(update) for update in file.updates]
    return {"path": file.path, "family": file.family, "updates": updates, "notes": file.notes}


def runs_json(runs: Iterable["Run"]) -> list[Json]:
    return [
        {
            "cpuid": hex(run.cpu.cpuid),
            "platform": hex(run.cpu.platforms),
            "by": run.by,
            "outcome": run.outcome,
            "revision": hex_or_none(run.revision),
            "top_swapped": run.top_swapped,
            "detail": run.detail,
        }
        for run in runs
    ]


def check_json(report: "CheckReport") -> Json:
    findings = [
        {"topic": each.topic, "fails": each.fails, "message": each.message} for each in report.findings
    ]
    return {
        "passed": report.passed,
        "topics": report.topics,
        "findings": findings,
        "runs": runs_json(report.runs),
    }


def update_json(outcome: "Outcome") -> Json:
    return {
        "family": outcome.image.family.name,
        "changed": bool(outcome.edits),
        "cpus": [_cpu_change(change) for change in outcome.cpus],
        "areas": [{"place": each.area.name, "room": each.room} for each in outcome.placed],
        "edits": [
            {"offset": each.offset, "size": len(each.data), "reason": each.reason} for each in outcome.edits
        ],
        "check": check_json(outcome.check),
        "warnings": outcome.warnings,
    }


def _scanned_update(update: ScannedUpdate) -> Json:
    assessment, first = update.assessment, update.signatures[0]
    return {
        "vendor": update.vendor,
        "cpuid": hex(first.cpuid),
        "platforms": hex(first.platforms) if update.vendor is Vendor.INTEL else None,
        "revision": hex_or_none(update.revision),
        "offset": update.offset,
        "status": assessment.status,
        "name": assessment.name,
        "date": update.date,
        "size": update.size,
        "sha256": update.sha256,
        "extended": [_signature(each) for each in update.signatures[1:]],
        "place": update.place,
        "compressed": update.is_compressed,
        "newest": hex_or_none(assessment.newest),
        "fixes": _fixes(assessment.fixes),
        "hazards": [
            {"kind": h.kind, "effect": h.effect, "certainty": h.certainty} for h in assessment.hazards
        ],
        "notes": assessment.notes,
    }


def _cpu_change(change: "CpuChange") -> Json:
    return _signature(change.cpu) | {
        "name": change.name,
        "old_revision": hex_or_none(change.old.revision if change.old else None),
        "guidance": hex_or_none(change.guidance.revision if change.guidance else None),
        "new_revision": hex_or_none(change.new.revision if change.new else None),
        "fixes": _fixes(change.fixes),
    }


def _signature(signature: Signature) -> Json:
    return {"cpuid": hex(signature.cpuid), "platforms": hex(signature.platforms)}


def _fixes(fixes: Iterable[FixStatus]) -> Json:
    return {
        each.fix: {"state": each.state, "certainty": each.certainty, "guidance": hex_or_none(each.guidance)}
        for each in fixes
    }
