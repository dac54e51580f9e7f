"""The files that the host's programs run or obey later, without anyone naming them.

A Makefile or a test is not here: a person chooses to run those, and editing them is the work.
"""

import re

from fumehood.workspace.guards.names import NameTable, is_in_installed_package
from fumehood.workspace.paths.spelling import fold

_GIT_HOOKS = """
    .husky/ .githooks/ .lefthook/ .pre-commit-config.yaml lefthook.yml lefthook.yaml .lefthook.yml
    lefthook-local.yml .lintstagedrc* .huskyrc*
"""
_EDITORS = """
    .vscode/ *.code-workspace .devcontainer/ .devcontainer.json .zed/ .helix/ .run/
    .idea/workspace.xml .idea/watchertasks.xml .idea/startup.xml .idea/runconfigurations/
    .exrc .vimrc .nvimrc .nvim.lua .lazy.lua .dir-locals.el
"""
_AGENTS = """
    .mcp.json mcp.json agents.md claude.md claude.local.md gemini.md .cursorrules .windsurfrules
    .clinerules .aider.conf.yml opencode.json opencode.jsonc
    .aider.model.settings.yml .aider.model.metadata.json .aider.tags.cache.v3/ .aider.tags.cache.v4/
    .claude/output-styles/ .github/copilot-instructions.md .github/hooks/
    .claude/settings.json .claude/settings.local.json .claude/agents/ .claude/commands/
    .claude/hooks/ .claude/skills/ .codex/ .cursor/ .gemini/ .continue/ .opencode/ .windsurf/
    .claude/plugins/ .claude/rules/ .claude-plugin/ .agents/ agents.override.md .clinerules/ .roo/
    .kiro/ .amazonq/ .junie/ .github/instructions/ .github/prompts/ .github/agents/
"""
_CI = """
    .github/workflows/ .github/actions/ .gitlab-ci.yml .circleci/ .buildkite/ .travis.yml
    jenkinsfile azure-pipelines.yml bitbucket-pipelines.yml .forgejo/workflows/ .gitea/workflows/
"""
_SHELLS_AND_TOOLS = """
    .envrc .bashrc .bash_profile .profile .zshrc .zshenv .zprofile .gitconfig mise.toml .mise.toml
    .gdbinit .lldbinit .pdbrc .rprofile .ripgreprc .cargo/config .cargo/config.toml .mvn/
    .npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs
"""
_PYTHON = """
    conftest.py sitecustomize.py usercustomize.py pyvenv.cfg *.pth
    .venv/bin/ .venv/scripts/ venv/bin/ venv/scripts/ bin/activate bin/activate.fish
"""
_NAMES = NameTable(_GIT_HOOKS + _EDITORS + _AGENTS + _CI + _SHELLS_AND_TOOLS + _PYTHON)
_LOADED_AS_PYTHON_STARTS = r"-packages/(?:[^/]*\.pth|(?:site|user)customize\.py)\Z"


def is_startup_file(relative: str, *, is_link: bool = False) -> bool:
    """A link counts in a folder's place too, since it brings whatever lies behind it."""
    path = fold(relative)
    if path == ".env":  # Agents such as aider read their own settings from it.
        return True
    if not (_NAMES.lists(path) or (is_link and _NAMES.leads_to_entry(path))):
        return False
    if path.endswith(".pth") or is_in_installed_package(path):  # Elsewhere, a model's weights.
        return re.search(_LOADED_AS_PYTHON_STARTS, path) is not None
    return True
