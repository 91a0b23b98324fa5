"""A `python` for config whose worker has no torch: it runs a line of code, and reports success.

For tests of what the workflow does around a run, which a real worker would only make slower.
"""

import sys

_PROGRAM = """#!{python}
import json, sys

hardware = {{"accelerator": {kind!r}, "device": "Stand-in", "devices": {devices}, "cores": 2}}
if sys.argv[2].endswith("describe"):
    sys.exit(print(json.dumps(hardware)))
{script}
spec = json.load(open(sys.argv[3]))
samples = {{"reported": [1], "reported_items": [], "higher_is_better": True}}
outcome = {{"status": "ok", "metrics": {{"time_s": 1, "score": 1}}, "samples": samples}}
json.dump(outcome | {{"hardware": hardware}}, open(spec["output"] + "/outcome.json", "w"))
"""


def stand_in_worker(folder, script, cards=0):
    path, kind = folder / "stand-in-python", "cuda" if cards else "cpu"
    facts = {"python": sys.executable, "kind": kind, "devices": cards or 1, "script": script}
    path.write_text(_PROGRAM.format(**facts))
    path.chmod(0o755)
    return path
