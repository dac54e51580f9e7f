"""A script that stands in for a model: python data_agent.py WORKSPACE FILE.csv PLOT.png

It loads a table once, asks five questions about it and gets a plot back.
"""

import base64
import sys
from pathlib import Path

from fumehood import Supervisor

workspace, table, plot = sys.argv[1:]
STEPS = (
    f"import pandas; table = pandas.read_csv({table!r}); numbers = table.select_dtypes('number')",
    "table.shape",
    "list(table.columns)",
    "int(table.isna().sum().sum())",
    "numbers.mean().round(2).to_dict()",
    "table.iloc[:, 0].value_counts().head(3).to_dict()",
    "numbers.iloc[:, -1].plot.hist(bins=50)",
)

with Supervisor(workspace, policy="agent") as hood:
    for code in STEPS:
        result = hood.call("run_python", {"code": code})
        if result.status != "executed":
            sys.exit(result.text)
        print(f"{result.usage.wall_seconds:.2f} s: {result.value}")
    Path(plot).write_bytes(base64.b64decode(result.images[0].data))
