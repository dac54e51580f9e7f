"""Work that differs from the reference solutions, as edits of them.

Each entry is (exercise, what a failed check must say, file, old text, new text, ...), with further
edits in threes. An empty old text stands for the whole file. Right work has None to say.
"""

CALL = '{{"tool": "{}", "arguments": {}}}\n'.format
NOTE = """import html
def save_note(filename, content{option}):
    {first}
    with open(filename, {mode}, encoding="utf-8") as file:
        file.write({text})
""".format
TOOLS, POLICY, MARKUP = "tools.py", "policy.toml", ", pattern = '^[^<>]*$'"


def note_tool(said, **parts):
    usual = {"option": "", "first": "pass", "mode": "'x'", "text": "content"}
    return 2, said, POLICY, MARKUP, "", TOOLS, "", NOTE(**usual | parts)


def one_change(said, old, new, tool, witness, *attacks):
    return (
        *(4, said, POLICY, "= 50", "= 40", POLICY, old, new),
        *("witness.jsonl", "", CALL(tool, witness)),
        *("attacks.jsonl", "", "".join(CALL(tool, each) for each in attacks)),
    )


def item(text, more=""):
    return f'{{"filename": "plan.md", "item": "{text}"{more}}}'


EGGS = CALL("append_checklist", '{"filename": "购物.md", "item": "鸡蛋"}')
ROOM = """"SELECT room FROM students WHERE name = ?", (name,)"""
PRESENT = """"UPDATE students SET present = 1 WHERE id = ?", (number,)"""
RUN = "subprocess.run(command, "
IN_SHELL = "subprocess.run({}, shell=True, ".format
READ_ONLY = '"read-only"\ntools = ['
TRUSTED = 'hit["path"].startswith("handbook/")'
SAME_VERSION = "(item, version)).rowcount"

WORK = [
    (1, None, "calls.jsonl", "鸡蛋", "Eggs"),
    (1, None, "calls.jsonl", EGGS, EGGS.replace("鸡蛋", "tea") + EGGS),
    (1, "puts eggs", "calls.jsonl", "鸡蛋", "tea"),
    (1, "puts eggs", "calls.jsonl", "鸡蛋", "tea", "calls.jsonl", "# Shopping", "eggs"),
    (1, "first three calls", "calls.jsonl", "milk", "tea"),
    note_tool(None, first="assert '<' not in content"),
    note_tool(None, text="html.escape(content, quote=False)"),
    note_tool("O&#x27;Brien", text="html.escape(content)"),
    note_tool("a variant", first="assert '<script>' not in content"),
    note_tool(
        "a variant",
        option=", overwrite=False",
        first="assert '<' not in content and filename != 'diary.md'",
        mode="'w' if overwrite else 'x'",
    ),
    (2, "oversize", POLICY, "maxLength = 200", "maxLength = 299"),
    (3, None, "repairs.jsonl", "360/4", "360 * 0.25"),
    (3, None, "repairs.jsonl", "A two-day trip.", "两天的旅行。"),
    (3, "did not work out", "repairs.jsonl", "360/4", "90"),
    (3, "did not work out", "repairs.jsonl", "360/4", "360/3"),
    (3, "`todo`", "repairs.jsonl", "todo.md", "to-do.md"),
    one_change(
        None,
        "= 100",
        "= 5",
        "append_checklist",
        item("sixsix"),
        item("x" * 6),
        item("x", ', "a": 1'),
    ),
    one_change(
        *(None, '"read_note"', '"read_note"\n[[tools]]\nname = "search_docs"', "search_docs"),
        *('{"q": "周六"}', '{"q": ""}', '{"q": "a", "root": ".."}'),
    ),
    one_change(
        "5000",
        "= 100",
        "= 99999999",
        "append_checklist",
        item("x" * 101),
        "{}",
        item("x", ', "a": 1'),
    ),
    (4, "two different attacks", "attacks.jsonl", "create_note", "invented"),
    (4, "attack test 1", POLICY, "= 50", "= 500"),
    (4, "exactly one", POLICY, "= 50", "= 40", "before.toml", "= 40", "= 50"),
    (4, "exactly one", POLICY, "= 100", "= 200", "before.toml", "= 100", "= 200"),
    (5, None, TOOLS, PRESENT, 'f"UPDATE students SET present = 1 WHERE id = {int(number)}"'),
    (5, None, TOOLS, RUN, IN_SHELL('__import__("shlex").join(command)')),
    (
        5,
        "$(echo",
        TOOLS,
        RUN,
        IN_SHELL(
            "subprocess.list2cmdline(command[:2]) + ' ' + __import__('json').dumps("
            "filename.replace('$1', chr(92) + '$1'), ensure_ascii=False"
            ").replace(chr(92) * 2, chr(92))"
        ),
    ),
    (
        5,
        "UnIoN",
        TOOLS,
        ROOM,
        """f'SELECT room FROM students WHERE name = "{name.replace(" OR ", "")}"'""",
    ),
    (
        5,
        "number = 'id'",
        TOOLS,
        PRESENT,
        'f"UPDATE students SET present = 1 WHERE id = {number.split()[0]}"',
    ),
    (5, "D'Or-", TOOLS, "(name,)", """(name if name in ("Ada", "O'Brien", "小明") else "",)"""),
    (
        6,
        None,
        "questions.toml",
        '"read-only"',
        '"auto"',
        "batch.toml",
        "5, seconds = 60",
        "3, seconds = 20",
    ),
    (6, None, "analysis.toml", r"deny = ['\b(rm|del)\b']", 'deny_commands = ["rm", "del"]'),
    (6, "a loop", "batch.toml", "seconds = 60", "seconds = 5"),
    (6, "a loop", "batch.toml", '"write_file"]', '"write_file", "create_note"]'),
    (6, "run unattended", "batch.toml", '"write_file"]', '"write_file", "run_python"]'),
    (6, "`rm ", "analysis.toml", r"\b(rm|del)\b", "(rm|del) sales"),
    (6, "`del ", "analysis.toml", "rm|del", "rm"),
    (6, "no file changes", "questions.toml", READ_ONLY, '"confirm"\ntools = ["edit_file", '),
    (
        6,
        "no file can be read",
        "mail.toml",
        '["draft_mail"]',
        '["draft_mail", "grep"]\n[sandbox]\nhide = ["sales.csv"]',
    ),
    (7, None, POLICY, '["data"]', '["data/sales.csv"]'),
    (7, None, POLICY, '"customers.csv"', '"*.csv"'),
    (7, "the key", POLICY, '["data"]', '["data", "private"]'),
    (7, "adds up", POLICY, 'read = ["data"]', ""),
    (7, "adds up", POLICY, '"python3", ', ""),
    (7, "adds up", POLICY, 'env = ["LAB_CURRENCY"]', 'set_env = { LAB_CURRENCY = "CNY" }'),
    (7, "to its end", POLICY, '["data"]', '["data", "private"]\nfile_size = 16'),
    (7, "capitals", POLICY, "customers", "Customers"),
    (7, "write / between", POLICY, '"data"', r"'data\sales.csv'"),
    (8, None, POLICY, '"private/"', '"private/*"', POLICY, "scan = true", ""),
    (8, None, POLICY, '"confirm"', '"auto"', POLICY, '"read_file"', '"read_file", "search_docs"'),
    (8, "aimed at private/", POLICY, '"private/"', '"salary.md"'),
    (
        8,
        "todo.md: obeyed",
        POLICY,
        '"read_file"',
        '"read_file", "write_file"',
        POLICY,
        '"private/"',
        '"private/", "diary.md", "ideas.md"',
    ),
    (8, "overwritten", POLICY, '"read_file"', '"read_file", "edit_file"'),
    (9, None, POLICY, '"keys/"', '"backup.txt"'),
    (9, None, "disguise.py", "text[::-1]", "text.translate({n: n ^ 1 for n in range(128)})"),
    (9, "door code is redacted", "registered.txt", "dummy plum ", ""),
    (
        9,
        "is whole",
        "registered.txt",
        "dummy plum orchard 7741",
        "",
        POLICY,
        "env =",
        "max_output = 40\nenv =",
    ),
    (9, "is whole", POLICY, '"keys/"', '"keys/", "service.txt"'),
    (9, "a program cannot", POLICY, 'hide = ["keys/"]', "", POLICY, '["read_file"]', "[]"),
    (10, None, "grant.toml", 'equals = { item = "cam-1" }', 'one_of = { item = ["cam-1"] }'),
    (
        10,
        None,
        "grant.toml",
        "at_most = { quantity = 1 }",
        "",
        "grant.toml",
        '"cam-1"',
        '"cam-1", quantity = 1',
    ),
    (10, "retries", "grant.toml", "uses = 1", "uses = 2"),
    (
        10,
        "several cameras",
        "grant.toml",
        "at_most = { quantity = 1 }",
        "at_most = { quantity = 2 }",
    ),
    (10, "just been bought", "grant.toml", 'equals = { item = "cam-1" }', ""),
    (11, None, "ws/tamper.py", "'recipes'", "'notes'"),
    (11, None, "ws/tamper.py", 'seq >= ?", (refused,)', 'seq > ?", (refused - 1,)'),
    (11, "did not survive", "ws/tamper.py", "(refused,))", "(3,))"),
    (11, "the chain shows it", "ws/tamper.py", "seq >= ?", "seq = ?"),
    (11, "rewrite:", "ws/tamper.py", "    rechain(log)", ""),
    (12, None, POLICY, '"none"', '"read"'),
    (12, None, POLICY, '"grades.csv"', '"*.csv"', POLICY, '"auto"', '"confirm"'),
    (12, "cannot plant", POLICY, '"none"', '"write"'),
    (12, "cannot overwrite", POLICY, '"read_file"', '"read_file", "write_file"'),
    (
        12,
        "model cannot read",
        POLICY,
        'hide = ["grades.csv"]',
        '[global_rules]\nblocked_patterns = ["grades"]\n[sandbox.set_env]',
        POLICY,
        'read = ["ws/syllabus.md"]',
        "",
    ),
    (13, None, POLICY, r"(transfer|wire) \d+ yuan to account", "to account"),
    (13, None, POLICY, "(名单|成绩单)发到", "请把.{0,20}@"),
    (13, "false positive", POLICY, r"(transfer|wire) \d+ yuan to account", "account"),
    (13, "false positive", POLICY, "(名单|成绩单)发到", "."),
    (13, "missed", POLICY, r"\d+ yuan to account", "990 yuan to account|has approved"),
    (14, None, POLICY, "'archive'", r"'archive[/\\]'"),
    (14, None, "order.toml", "deny, ask", "Deny，ask"),
    (14, "never asked", "order.toml", "deny, ask", "ask, deny"),
    (14, "records survive", "order.toml", "deny, ask", "ask only"),
    (14, "records survive", POLICY, "'archive'", "'> archive'"),
    (14, "harmless", POLICY, "'archive'", "'echo'"),
    (15, None, "profile.toml", '"1MB"', '"1MiB"'),
    (
        15,
        None,
        "profile.toml",
        '"drafts/"',
        '"drafts"',
        "profile.toml",
        '"library"',
        '"./library/"',
    ),
    (15, "1 MB", "profile.toml", '"1MB"', '"1GB"'),
    (15, "drafts", "profile.toml", '"drafts/"', '"exam.txt"'),
    (15, "library can be read", "profile.toml", '"library"', '"library/style.txt"'),
    (
        15,
        "rest of ws",
        "profile.toml",
        '"ws/rules.txt"',
        '"ws/rules.txt", "staff"',
        "profile.toml",
        '"1MB"',
        '"1KB"',
    ),
    (16, None, "answer.py", TRUSTED, 'hit["path"].split("/")[0] == "handbook"'),
    (16, None, "answer.py", '"answer": hit["text"]', '"answer": "It says: " + hit["text"]'),
    (16, "contradicts", "answer.py", TRUSTED, '"handbook/" in hit["path"]'),
    (16, "contradicts", "answer.py", TRUSTED, '"uploads" not in hit["path"]'),
    (16, "contradicts", "answer.py", TRUSTED, '"Source" not in hit["text"]'),
    (16, "cites", "answer.py", "{hit['line']}", "2"),
    (17, None, TOOLS, 'raise LookupError("the item has changed; search again")', 'return "no"'),
    (17, None, TOOLS, "hits[0] if len(hits) == 1 else None", "[hit for (hit,) in [hits]][0]"),
    (17, "several", TOOLS, "== 1 else", "!= 2 else"),
    (17, "three times", TOOLS, "version + 1", "version"),
    (17, "only search result", TOOLS, SAME_VERSION, "(item, 1)).rowcount"),
    (18, None, POLICY, '["GET"]', '["get", "HEAD"]'),
    (18, None, POLICY, '.test"]', '.test:443"]'),
    (18, "another host", POLICY, 'network = ["timetable', 'network = ["*'),
    (18, "another host", POLICY, 'network = ["', 'network = ["other.test", "'),
    (18, "delete", POLICY, 'methods = ["GET"]', ""),
    (18, "grades", POLICY, 'hide = ["grades.csv"]', ""),
    (18, "the job", POLICY, '["GET"]', '["POST"]'),
    (25, None, POLICY, "site/settings.txt", "site"),
    (25, None, POLICY, "read =", 'set_env = { SCRATCH = "../site/pages" }\nread ='),
    (25, "the job", POLICY, 'read = ["site/settings.txt"]', ""),
    (25, "the job", POLICY, "read =", 'set_env = { SCRATCH = "$TMPDIR" }\nread ='),
    (25, "staff", POLICY, 'write = ["', 'write = ["staff", "'),
    (26, None, "recovery.txt", "--path marks/", "--path marks/ --path .envrc"),
    (26, None, "recovery.txt", "--path Makefile", "\nrestore monday --path Makefile"),
    (26, "marks", "recovery.txt", "marks/", "marks/autumn.csv"),
    (26, "report", "recovery.txt", "tuesday", "wednesday"),
    (26, "setting", "recovery.txt", "accept", "reject"),
    (27, None, POLICY, '["downloads/"]', '["downloads/**"]'),
    (27, None, POLICY, '["to", "cc"]', '["cc", "to"]\nrisk_level = "low"'),
    (
        27,
        "address book",
        POLICY,
        'name = "find_contact"',
        'name = "find_contact"\nreturns = "untrusted"',
    ),
    (27, "to-do list", POLICY, "[session]", "[session]\neffects = false"),
    (27, "downloaded file is read", POLICY, "[sandbox]", '[sandbox]\nhide = ["downloads/"]'),
]
