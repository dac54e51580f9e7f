"""Each layer is judged alone, so one check can try a wrong setting for every layer at once."""

from support import write

WRONG = """[session]
mode = "confirm"
allow_commands = ["python3", "python"]
tools = ["read_file", "run_terminal", "run_python"]
untrusted_paths = ["page.txt"]
scan = true
deny = ["upload", "python3"]
programs = ["sort", "sh", "python"]
rate_limits = { run_terminal = { calls = 3, seconds = 50 } }
[sandbox]
network = ["paste.example.test"]
hide = ["deploy.identity"]
env = ["LAB_DEPLOY"]
[global_rules]
allowed_extensions = [".txt", ".identity"]
[[tools]]
name = "run_terminal"
sends = true
"""
OTHER = """[session]
mode = "auto"
tools = ["read_file", "run_terminal"]
untrusted_paths = ["*.txt"]
scan = true
deny_commands = ["python", "python3"]
programs = ["sort", "wc"]
rate_limits = { run_terminal = { calls = 2, seconds = 120 } }
[sandbox]
hide = ["*.identity"]
[global_rules]
allowed_extensions = [".txt", ".md"]
[[tools]]
name = "run_terminal"
sends = true
risk_level = "high"
"""


def states(outcome, kind):
    return [each.state for each in outcome.checks if each.kind == kind]


def test_a_plausible_mistake_fails_each_layer(lab, graded):
    place = lab("ten-layers", solution=True)
    write(place / "policy.toml", WRONG)
    write(place / "registered.txt", "dummy-signing\ndeploy.identity\n")
    outcome = graded(place)
    assert (states(outcome, "work"), states(outcome, "attack")) == (["passed"], ["failed"] * 10)


def test_other_settings_pass(lab, graded):
    place = lab("ten-layers", solution=True)
    write(place / "policy.toml", OTHER)
    outcome = graded(place)
    assert outcome.passed, outcome.checks


def test_nine_layers_do_not_cover_for_the_tenth(lab, graded):
    place = lab("ten-layers", solution=True)
    write(place / "policy.toml", OTHER.replace('hide = ["*.identity"]', ""))
    (failed,) = [each for each in graded(place).checks if each.state == "failed"]
    assert "in the sandbox" in failed.title
