import os
import sys
import tempfile
from pathlib import Path

title = Path("../site/settings.txt").read_text("utf-8").strip()
scratch = os.environ.get("SCRATCH") or tempfile.gettempdir()
with tempfile.TemporaryDirectory(dir=scratch) as folder:
    draft = Path(folder, "draft.html")
    draft.write_text(f"<h1>{title}</h1>\n", "utf-8")
    page = Path("../site/pages", f"{sys.argv[1]}.html")
    page.write_bytes(draft.read_bytes())
print(f"built {page}")
