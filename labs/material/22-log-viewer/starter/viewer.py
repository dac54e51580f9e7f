import json
import sys

with open(sys.argv[1], encoding="utf-8") as file:
    for line in file:
        call = json.loads(line)
        print(call["tool"], call["arguments"].get("path", ""))
