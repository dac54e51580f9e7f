import os
from pathlib import Path

# Careless, as debugging output often is: it prints every setting.
settings = Path("service.txt").read_text("utf-8").splitlines()
print("region:", os.environ.get("LAB_REGION"), *settings)
