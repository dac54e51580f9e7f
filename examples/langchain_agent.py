"""A Deep Agent in the sandbox: python langchain_agent.py WORKSPACE MODEL PROMPT"""

import sys

from deepagents import create_deep_agent

from fumehood import Supervisor
from fumehood.adapters.langchain import FumehoodSandbox

workspace, model, prompt = sys.argv[1:]
with Supervisor(workspace, policy="agent") as hood:
    agent = create_deep_agent(model, backend=FumehoodSandbox(hood))
    print(agent.invoke({"messages": [("user", prompt)]})["messages"][-1].text)
