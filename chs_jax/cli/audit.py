"""chs audit"""

import argparse
import json
import logging

from chs_jax.cli import inspection
from chs_jax.cli.outputs import Output, guard_outputs
from chs_jax.evaluation.audit import Audit, audit

log = logging.getLogger(__name__)
_SUSPECTS_PRINTED = 20
_TITLE = "Label audit"
_HEADER = rb'"dataset","split","image","kind","score","labelled","predicted","left","top","right","bottom"\r\n'


def run(flags: argparse.Namespace) -> None:
    guard_outputs([Output(flags.csv, _HEADER), inspection.report_output(flags.report, _TITLE)])
    name = flags.model or "bundled"
    ((counter, splits),) = inspection.open_models_and_splits(flags, [name])
    all_items = [item for items in splits.values() for item in items]
    found = audit(counter, inspection.labelled_items(splits, flags.split), all_items, flags.top)
    if found.caution:
        log.warning(found.caution)
    if flags.json:
        print(json.dumps(found.as_json()))
    else:
        _print(found)
    if flags.csv:
        inspection.write_csv(flags.csv, [suspect.as_row() for suspect in found.suspects])
    if flags.report:
        from chs_jax.evaluation.reports import audit_report  # Slow to import.

        inspection.write_text(flags.report, audit_report(inspection.title(_TITLE, flags, name), found))


def _print(found: Audit) -> None:
    cells = ["{score:.1f}", "{kind}", "{labelled}", "{predicted:.1f}", "{image}", "{left},{top},{right},{bottom}"]
    rows = [[cell.format_map(suspect.as_row()) for cell in cells] for suspect in found.suspects[:_SUSPECTS_PRINTED]]
    inspection.print_table([["score", "labels", "labelled", "predicted", "image", "left,top,right,bottom"], *rows])
    print(f"\nImages with points outside them: {len(found.outside)}. With repeated points: {len(found.repeated)}.")
    print(f"Photos that appear more than once: {len(found.duplicates)}.")
    inspection.print_table([[" = ".join(item.full_name for item in group)] for group in found.duplicates])
