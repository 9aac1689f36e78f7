"""Time one pass of Vowpal Wabbit over a file."""

import json
import sys
import time

from vowpalwabbit import Workspace

options = json.loads(sys.argv[2])
cpu, wall = time.process_time(), time.perf_counter()
workspace = Workspace(arg_list=[*options["arguments"].split(), "--quiet", "-d", options["path"]])
events = workspace.get_weighted_examples()
workspace.finish()
cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
print(json.dumps({"cpu": cpu, "wall": wall, "events": events}))
