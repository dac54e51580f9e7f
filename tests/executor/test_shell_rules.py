"""Verdicts on terminal lines. No line here is run."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood.executor.admission.shell.rules import LineVerdict, TerminalRules
from support import codes

PROGRAMS = (
    "ls cat echo wc grep git find xargs env sh bash timeout nice nohup sudo stdbuf watch flock "
    "eval exec command builtin trap time source alias hash export declare read printf let unset set"
)
LISTED = TerminalRules(PROGRAMS.split(), [], [])
NO_PUSH = TerminalRules(None, [], ["git push"])
PASSES = LineVerdict([], None)

# Each runs the command put in place of CMD.
PLACES = [
    "CMD",
    "ls && CMD",
    "ls || CMD; ls",
    "ls |& CMD &",
    "ls\n\\CMD",
    "ls # it's\nCMD",
    "ls a#b; CMD",
    "! CMD",
    "A=1 >out 2>&1 CMD",
    ">&-CMD",
    "(CMD)",
    "{ CMD; } >out",
    "echo $(CMD)",
    'echo "a $(echo "$(CMD)")"',
    "echo `ls` `CMD`",
    "echo `echo \\`CMD\\``",
    "echo ${a:-`CMD`}",
    "echo ${a:-<(CMD)}",
    "echo $((1 + $(CMD)))",
    "a=(1 $(CMD))",
    "cat <(CMD)",
    "ls > >(CMD)",
    "cat <<<$(CMD)",
    "cat <<E\n`CMD`\nE",
    "cat <<E\n'$(CMD)'\nE",
    "cat <<E; CMD\ntext\nE",
    "cat <<-E\n\ttext\n\tE\nCMD",
    "cat <<E\nE\\\n\nCMD\ncat <<E\nE",
    "if ls; then ls; elif ls; then ls; else CMD; fi",
    "for a in 1 2; do CMD; done",
    "until CMD; do ls; done",
    "case $(ls) in a|b) ls;; (*) CMD;; esac",
    "[[ a =~ ^(a|b)$ && -n $(CMD) ]]",
    "[ a ] || CMD",
    "f() { CMD; }",
    "function f { CMD; }",
    "time -p CMD",
    "coproc CMD",
    "coproc name { CMD; }",
    "eval 'ls; CMD'",
    "exec CMD",
    "command -p CMD",
    "builtin eval CMD",
    "trap 'CMD' EXIT",
    "env -i -u A B=1 CMD",
    "env - CMD",
    "timeout -k 1 --signal=KILL 5 nice -n 5 nohup stdbuf -oL CMD",
    "sudo -u me A=1 CMD",
    "flock -n lock -c 'CMD'",
    "watch -n 1 'ls | CMD'",
    "xargs -0rn1 CMD",
    "xargs -I {} CMD {}",
    "find . -exec ls {} + -execdir CMD {} \\;",
    "bash -euo pipefail -c \"sh -c 'CMD'\"",
    "GIT_PAGER='CMD' git log",
    "git bisect run CMD",
    "git submodule foreach --recursive 'CMD'",
]


@pytest.mark.parametrize("place", PLACES)
def test_a_command_is_judged_wherever_it_stands(place):
    assert codes(LISTED.judge(place.replace("CMD", "rm x"))) == ["program_not_allowed"]
    assert codes(LISTED.judge(place.replace("CMD", "wc x"))) == []
    assert codes(NO_PUSH.judge(place.replace("CMD", "git push"))) == ["denied_command"]


@pytest.mark.parametrize("place", [place for place in PLACES if "$((" not in place])
def test_a_listed_command_raises_no_doubt_wherever_it_stands(place):
    assert LISTED.judge(place.replace("CMD", "wc x")) == PASSES


@pytest.mark.parametrize(
    "line",
    [
        "",
        "cd /etc && test -f a || [ -d b ] || true; false; :",
        "cat /etc/passwd ../x ~/y | grep -c a",
        "echo 'a; rm x' \"b | rm x\" '$(rm x)' \"\\$(rm x)\" \\`rm\\` # ; rm x",
        "cat <<'E'\n$(rm x)\nE",
        "git commit -m \"$(cat <<'E'\nDon't (ever) rm `x`\nE\n)\"",
        "ls \\\n  -l &&\\\n  ls",
        "/usr/bin/git status",
        "'l's; \\ls; $'\\x6cs'",
        "command -v rm",
        "find $HOME/a* -name '*.py' -exec sh -c 'wc \"$1\"' _ {} \\;",
        'for d in *; do [ -d "$d" ] && find "$d" -name "*.$d"; done',
        "i=0; while ((i < 3)); do i=$((i + 1)); done",
        "for i in {1..3}; do echo $((i * 2)) ${HOME:0:i}; done",
        'export A=$(ls) B="$A"; read -r a b; printf "%s" "$a"',
        "git -c user.name=me commit",
        "set -euo pipefail",
    ],
)
def test_lines_of_listed_programs_pass(line):
    assert LISTED.judge(line) == PASSES


@pytest.mark.parametrize("name", ["./git", "bin/git", "/tmp/git", "/usr/bin/../../w/git", "~/git"])
def test_a_path_does_not_pass_as_the_listed_name(name):
    assert codes(LISTED.judge(f"{name} status")) == ["program_not_allowed"]
    assert TerminalRules([name], [], []).judge(f"{name} status") == PASSES


@pytest.mark.parametrize(
    "line",
    [
        "echo 'open",
        "ls &&",
        "if ls; then ls",
        "cat <<E\nnever ended",
        "ls\0",
        "$a x",
        '"$(echo rm)" x',
        "{r,}m x",
        "/bin/r? x",
        "/bin/r[m] x",
        "HOME=/bin/rm; ~ x",
        "l\\\ns",
        'echo "$\\\n(rm x)"',
        "echo \"${a:-'$(rm x)'}\"",
        'eval "ls $a"',
        "echo rm | sh",
        "bash script.sh",
        "source script.sh",
        "sh -c '((rm))'",
        "bash -c -oe pipefail ls",
        "BASH_ENV=x bash -c ls",
        "alias ls=rm",
        "hash -p /bin/rm ls",
        "set -k",
        "env -S 'rm x'",
        "env $a",
        "timeout $a ls",
        "xargs env",
        "xargs -I% sh -c 'ls %'",
        "find . -exec {} \\;",
        "a=-exec; find . $a rm {} +",
        'a=-exec; find . "$a" rm {} +',
        "set -- -exec; find . $1 rm {} +",
        "find . -ex${unset}ec rm {} +",
        "find . {-exec,rm} {} +",
        "a='b[$(rm x)]'; echo $((a))",
        "a=$(cat f); [[ $a -eq 1 ]]",
        "read a; echo ${!a} ",
        "read a; echo ${a@P}",
        "echo 'b[$(rm x)]'; echo $((_))",
        "test -v 'a[$(rm x)]'",
        "[ -v${IFS}'a[$(rm)]' ]",
        "printf -v 'a[$(rm x)]' 1",
        "let 'a[$(rm x)]'",
        "OPTIND='a[$(rm x)]'",
        "declare -a a='($(rm x))'",
        "a=(); read b; declare a=$b",
        "declare -n a=PATH",
        "ls >&'$(rm x)'",
        "git -c alias.p=push p",
        "git config alias.p push",
        "git rebase -x 'rm x' main",
    ],
)
def test_what_cannot_be_told_is_in_doubt_only_where_a_rule_could_be_evaded(line):
    assert LISTED.judge(line).doubt
    assert NO_PUSH.judge(line).doubt
    assert TerminalRules(None, ["curl"], []).judge(line) == PASSES


@pytest.mark.parametrize(
    "line",
    [
        "PATH=. ls",
        "export PATH=.:$PATH; ls",
        "env 'PATH'=. ls",
        "unset PATH; ls",
        "for PATH in .; do ls; done",
        "((PATH = 1)); ls",
        "LD_PRELOAD=./a.so ls",
        "false && rm() { :; }; rm x",
    ],
)
def test_changing_what_a_name_means_is_in_doubt_under_a_list(line):
    verdict = LISTED.judge(line)
    assert verdict.doubt
    assert not verdict.findings
    assert NO_PUSH.judge(line) == PASSES


@pytest.mark.parametrize(
    ("rule", "line", "expected"),
    [
        ("git push", "/usr/bin/git 'pu'sh origin", "denied"),
        ("git push", "./GIT $'\\160ush'", "denied"),
        ("git push", "git -C x --no-pager --git-dir y -c a=b push", "denied"),
        ("git push", "git --new-option x push", "denied"),
        ("git push", "git >out push", "denied"),
        ("git push", "/usr/lib/git-core/git-push", "denied"),
        ("git push", '"$HOME"/git push', "denied"),
        ("git push", "git $a", "doubt"),
        ("git push", "git pu{s,}h", "doubt"),
        ("git push", "echo push | xargs git", "doubt"),
        ("git push", "git stash push; git -C push status; git --no-pager log push", "passes"),
        ("git push", 'git -C "$a" add $b; echo git push', "passes"),
        ("git push --force", "git push origin --forc", "denied"),
        ("git push --force", 'git push "$a"', "doubt"),
        ("git push --force", "git push origin", "passes"),
        ("rm -rf", "rm -f a -vr", "denied"),
        ("rm -rf", "rm -r --fast ./$a", "doubt"),
        ("rm -rf", 'rm -r "./$a"', "passes"),
        ("docker system prune", "docker -H a system --x prune", "denied"),
        ("npm publish", "npm run publish", "passes"),
        ("curl", "env curl", "denied"),
    ],
)
def test_denied_commands(rule, line, expected):
    verdict = TerminalRules(None, [], [rule]).judge(line)
    assert expected == ("denied" if verdict.findings else "doubt" if verdict.doubt else "passes")


@pytest.mark.parametrize("line", ["curl x", "c'ur'l x", "sh -c 'c\\url x'", "curl '\ud800"])
def test_a_pattern_sees_the_line_and_its_unquoted_commands(line):
    assert codes(TerminalRules(None, [r"\bcurl\b"], []).judge(line)) == ["denied_pattern"]


def test_each_finding_names_its_rule():
    rules = TerminalRules(["git", "ls"], ["wget", "curl"], ["rm", "git push"])
    findings = rules.judge("curl a; curl b; git push").findings
    keys = ["session.programs", "session.deny[1]", "session.deny_commands[1]"]
    assert [(each.layer, each.rule) for each in findings] == [("rules", key) for key in keys]
    assert all(each.rule in each.message for each in findings)
    assert "git, ls" in findings[0].message


def test_an_empty_list_admits_no_program():
    assert codes(TerminalRules([], [], []).judge("cd a && ls")) == ["program_not_allowed"]


@pytest.mark.parametrize(
    ("key", "rule"),
    [
        ("programs", "git status"),
        ("programs", "py*"),
        ("deny", "("),
        ("deny", "(?<=a)b"),
        ("deny_commands", ""),
        ("deny_commands", "git 'push"),
        ("deny_commands", "git push *"),
    ],
)
def test_an_unusable_rule_is_refused_by_its_key(key, rule, capfd):
    with pytest.raises(ValueError, match=f"^{key}: "):
        TerminalRules(**{"programs": None, "deny": [], "deny_commands": [], key: [rule]})
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "opener",
    ["( ", "$(", '"$(', "${a:-", "$((", "$[", "{ ", "if ", "f() ", "env ", "eval ", "a=($("],
)
def test_deep_nesting_gives_doubt(opener):
    assert LISTED.judge(opener * (128 * 1024 // len(opener)) + "ls").doubt


def test_the_end_of_a_long_line_is_judged():
    assert codes(LISTED.judge("ls|" * 40_000 + "rm")) == ["program_not_allowed"]


def test_threads_may_share_the_rules():
    lines = [place.replace("CMD", name) for place in PLACES for name in ("rm", "wc", "$a")]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(LISTED.judge, lines)) == list(map(LISTED.judge, lines))


def test_no_rules_load_no_parser():
    code = (
        "import sys; from fumehood.executor.admission.shell.rules import TerminalRules\n"
        "TerminalRules(None, [], []).judge('ls')\n"
        "sys.exit(bool({'pydantic_core', 'tree_sitter'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("line", "harmless"),
    [
        (": {a['$(id >&2)']}>/dev/null", ": {a}>/dev/null"),
        (': {a["1 + $x"]}<&0', "echo {a[1]} >out"),
        ("sort -S 64k --compress-program=./x a", "sort -S 64k --check a"),
        ("sort --co ./x a", "sort a -- --co"),
        ("sort -T -- --co ./x a", "sort -T . a"),
        ("sort *", "sort ./*"),
        ("x=--compress-program=y; sort $x a", "sort $HOME/a"),
        ("split --filter=x a", "split -l 5 a"),
        ("tar cIf x a.tar a", "tar czf a.tgz a"),
        ("tar -xf a.tar --to-command=x", "tar -xf a.tar --totals"),
        ("rg --pre x a", "rg --pretty a"),
        ("git grep -Ox a", "git grep -n a"),
        ("git fetch --upload-pack=x .", "git fetch --all"),
    ],
)
def test_a_listed_program_does_not_start_an_unlisted_one_unasked(line, harmless):
    rules = TerminalRules(["echo", "git", "rg", "sort", "split", "tar"], [], [])
    assert rules.judge(line).doubt
    assert rules.judge(harmless) == PASSES
