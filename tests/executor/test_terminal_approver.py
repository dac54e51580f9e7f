"""The question on the terminal says what a yes and a no do."""

import pytest
from servers import Server, Web

from fumehood.executor.admission.terminal_approver import Shown
from fumehood.language import speaking
from support import agent, line, need, write


def refusing(questions):
    def approver(request):
        shown = Shown.of(request)
        questions.append(f"{shown.introduction()}\n{shown.prompt()}")
        return False

    return approver


@pytest.mark.parametrize(
    ("mode", "path", "no", "prompt"),
    [
        ("confirm", "a.txt", "refuse; the model is told", "Run write_file?"),
        ("review", "a.txt", "discard them; the model is told", "Apply the changes?"),
        ("auto", ".envrc", "keep them held", "Accept the held changes?"),
    ],
)
def test_questions_about_a_write(supervisor, workspace, mode, path, no, prompt):
    write(workspace / "a.txt", "old")
    questions = []
    hood = supervisor(agent({"mode": mode}), approver=refusing(questions))
    hood.call("write_file", {"path": path, "content": "new"})
    (question,) = questions
    assert no in question
    assert question.endswith(f"{prompt} [y/N] ")
    assert ("run it once" in question) == (mode == "confirm")


@pytest.mark.parametrize(
    ("language", "yes", "prompt"),
    [
        ("en", "on all ports, for the rest of the session", "Allow the host?"),
        ("zh", "所有端口", "允许访问该主机吗？"),
    ],
)
def test_a_question_about_a_host(supervisor, language, yes, prompt):
    need("curl")
    questions = []
    policy = agent({"ask_network": True}, {"hosts": {"api.test": "127.0.0.1"}})
    with Server(Web) as web, speaking(language):
        line(supervisor(policy, approver=refusing(questions)), f"curl -s api.test:{web.port}")
    (question,) = questions
    assert yes in question
    assert question.endswith(f"{prompt} [y/N] ")
