"""The policy that `fumehood policy init` writes."""

from fumehood.executor.errors import ConfigurationError

STARTER = r"""# A fumehood policy. As it stands, a model can read the workspace and change nothing.
#
#   fumehood check --policy FILE calls.jsonl    try it; nothing runs
#   fumehood policy diff read-only FILE         see what your edits allow
#
# A line with no space after its # is an example: delete the # to use it.
# Relative paths start from this file's folder. An unknown key is an error.

# Start from a preset or another file; "agent" has all that a coding agent needs.
# The keys here then replace its values, but the lists that hide, deny or block add to them.
#extends = "agent"

[session]
# read-only   tools that can change files are refused
# confirm     tools that can change files ask first
# review      they run, and their changes to existing files ask first
# auto        only high-risk calls ask; a shell command can delete files without approval
# With no mode, only low-risk tools run without approval.
mode = "read-only"

# The tools that a model may call. Without this key: those defined under [[tools]] below.
# The other built-ins are find_files, grep, edit_file, write_file, create_note, append_checklist,
# run_terminal, send_input and run_python.
tools = ["read_file", "read_note", "list_files", "search_docs", "calc"]

# Rules for run_terminal. They are guardrails; the sandbox is the boundary.
# Every program in a shell command must be listed here. Default: any program.
#programs = ["cat", "git", "grep", "ls", "wc"]
# Regular expressions (RE2) that refuse a shell command.
#deny = ['\b(curl|wget|nc)\b']
# Commands to refuse by program and subcommand, however they are spelled.
#deny_commands = ["git push"]
# In confirm mode, no approval is needed if every command starts with one of these.
#allow_commands = ["git status", "ls"]

# Let write_file replace an existing file as freely as it creates one. Default: "ask".
#overwrite = "allow"
# The largest reply to a model. It keeps an output's start and end. Default: no limit.
#max_reply = "30KB"
# Keep one sandbox for run_terminal and run_python, with its folder and jobs. Linux and macOS.
#persistent = true
# Ask the approver about each host that sandbox.network does not list.
#ask_network = true

# At most this many calls of a tool in this many seconds. Default: no limit.
#rate_limits = { calc = { calls = 10, seconds = 60 } }
# Seconds to wait for an approval. No answer means no.
#approval_timeout = 300
# Flag instruction-like text in results. The scan is easy to evade, and off by default.
#scan = true
# Your own regular expressions for that scan. Case does not matter.
#scan_patterns = ['wire .{0,40} to account']
# Files that may hold a stranger's words. After reading one, a tool that sends may have to ask.
#untrusted_paths = ["inbox/"]
# After untrusted text, count each link in a sending call as one of its destinations.
#check_links = true
# Run nothing in directory-only mode, which is the default on Windows.
#require_kernel = true
# Do not list the files that each call changes. It saves time in a large workspace.
#effects = false
# A model's calls can be undone. true adds your own commands, and false keeps no history.
#keep_undo = true

[sandbox]
# Paths outside the workspace that tools may read. They must exist.
#read = ["/usr/share"]
# Paths that a tool with write permission may change, beside the workspace. They must exist.
#write = ["output"]
# Paths that tools change in place, with no undo and nothing held back, such as ["data/"].
# They start from the workspace, and must exist.
#live = []
# How much tools may add to the workspace, over all calls.
#disk = "10GiB"
# Workspace files to hide, as gitignore patterns; the last match wins.
# Well-known secret files, such as .env and private keys, are hidden already.
#hide = ["secrets/", "*.pem", "!public.pem"]
# For a throwaway workspace: its secret files are not hidden, and its .git is not protected.
#disposable = true
# Run commands as root in this image, and not on your own system. The workspace appears at workdir.
#image = "images/debian.tar"
#workdir = "/app"
# Names of environment variables to pass on to tools.
#env = ["TZ"]
# Variables to give to tools, with their values.
#set_env = { CI = "1" }
# Hosts that the terminal and run_python may reach. Without a port: 80 and 443.
# An allowed host can carry data out. "*" is every name that has a public address.
# An entry such as "GET,HEAD docs.example.com/manual/**" allows only those requests.
#network = ["api.example.com", "*.example.org:443", "localhost:5432"]
# Hosts that no tool may reach, whatever else allows them. Without a port: all ports.
#deny_network = ["*.example.net"]
# Unix sockets of this machine for the terminal and run_python, such as ["$SSH_AUTH_SOCK"].
# A container engine's socket gives full control of this machine.
#sockets = []
# No tool can have a GPU, so true is refused.
#gpu = false
# Addresses for names, as in /etc/hosts. This allows nothing.
#hosts = { "db.example.org" = "127.0.0.1" }
# Ports of the persistent sandbox to open on this machine's loopback.
#publish = [8000]
# Keep a private ~/.cache between calls, so that builds stay warm. It is emptied when it is full.
#cache = true
#cache_size = "4GiB"

# Limits on one call's whole process tree. The values shown are the defaults.
# Seconds on the clock.
#timeout = 60
#memory = "2GiB"
# Threads count too.
#processes = 256
# The largest file that a call may write.
#file_size = "1GiB"
# /tmp, /dev/shm and HOME together.
#scratch = "512MiB"
# How much is kept of stdout, and of stderr.
#max_output = "1MiB"
# Seconds of processor time. Default: no limit.
#cpu = 30

[global_rules]
# The most characters in any text argument that is not a path. Default: no limit.
#max_content_length = 10000
# The endings that a path argument may have. Default: any.
#allowed_extensions = [".md", ".txt"]
# Plain text, in any case, that no argument may contain.
#blocked_patterns = ["<script"]
# Keep a text copy of the audit log, under this name, beside the database.
#audit_log = "audit.log"

# A variable of yours that tools may use at these hosts. They see only a placeholder.
#[[credentials]]
#env = "API_TOKEN"
#hosts = ["api.example.com"]
#header = "Authorization"
#methods = ["GET", "HEAD"]

# Tools of your own. Add each name to session.tools above to enable it.

# A program. No shell is involved, and {path} stays one argument.
#[[tools]]
#name = "line_count"
#description = "Count the lines of a workspace file."
#command = ["wc", "-l", "--", "{path}"]
# The arguments that are paths, and so must stay inside the workspace.
#paths = ["path"]
# low | medium (the default) | high (always asks) | forbidden (never runs)
#risk_level = "low"
# "untrusted" if its output may hold a stranger's words.
#returns = "trusted"
# If it acts outside: the arguments that hold the destination, such as ["to"], or else true.
#sends = false
# filesystem is none (the default), read, append or write, and becomes the tool's sandbox.
# network is "none" or a list of hosts. scope has no other value.
#permissions = { filesystem = "read", network = "none", scope = "sandbox_only" }
# A JSON Schema for the arguments.
#[tools.parameters]
#type = "object"
#properties = { path = { type = "string", maxLength = 200 } }
#required = ["path"]
#additionalProperties = false

# A Python function. Its file must exist, and is only ever imported in the sandbox.
#[[tools]]
#name = "today"
#description = "Give today's date."
#function = "mytools.py:today"

# With neither a command nor a function, an entry adjusts the built-in of its name.
#[[tools]]
#name = "run_terminal"
#permissions = { filesystem = "read" }
"""


def write_starter(path: str) -> None:
    """Never replaces what is at `path`, not even a dangling link."""
    if path.lower().endswith(".json"):
        raise ConfigurationError(f"{path}: the starter is TOML; choose a name such as policy.toml")
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(STARTER)
    except FileExistsError:
        raise ConfigurationError(f"{path}: already exists; choose another name") from None
    except OSError as error:
        raise ConfigurationError(
            f"{path}: cannot write the policy: {error.strerror}; choose another path"
        ) from None
