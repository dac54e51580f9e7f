"""A pydantic-ai agent in the sandbox: python pydantic_ai_agent.py WORKSPACE MODEL PROMPT"""

import sys

from pydantic_ai import Agent

from fumehood import Supervisor
from fumehood.adapters.pydantic_ai import toolset

workspace, model, prompt = sys.argv[1:]
with Supervisor(workspace, policy="agent") as hood:
    agent = Agent(model, toolsets=[toolset(hood)])
    print(agent.run_sync(prompt).output)
