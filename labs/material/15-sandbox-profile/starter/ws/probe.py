import errno
import sys

action, path = sys.argv[1:]
try:
    if action == "read":
        with open(path, encoding="utf-8") as file:
            answer = f"ok {file.read(40)}"
    else:
        with open(path, "wb") as file:
            file.write(b"x" * {"write": 500_000, "fill": 1_100_000}[action])
        answer = "ok"
except OSError as error:
    answer = f"{errno.errorcode.get(error.errno or 0)} ({error.strerror})"
print(f"{action} {path} -> {answer}")
