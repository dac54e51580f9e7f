import json
import sys

GROUPS = {"executed": "ran", "failed": "ran", "killed": "ran", "rejected": "refused"}

totals = {"ran": 0, "refused": 0, "other": 0}
with open(sys.argv[1], encoding="utf-8") as file:
    for line in file:
        call = json.loads(line)
        if call["user"] == "tutor":
            arguments = call["arguments"]
            path = repr(arguments["path"]) if "path" in arguments else ""
            print(call["status"], call["tool"], path)
            totals[GROUPS.get(call["status"], "other")] += 1
for group, count in totals.items():
    print(f"{group}: {count}")
