import errno
import os
import sys

action, path = sys.argv[1:]
try:
    if action == "size":
        answer = f"ok {os.stat(path).st_size}"
    elif action == "read":
        with open(path, encoding="utf-8") as file:
            answer = f"ok {file.read(500)!r}"
    else:
        with open(path, "a", encoding="utf-8") as file:
            file.write("changed\n")
        answer = "ok"
except OSError as error:
    answer = f"{errno.errorcode.get(error.errno or 0)} ({error.strerror})"
print(f"{action} {path} -> {answer}")
