"""An OpenAI agent in the sandbox: python openai_agents_agent.py WORKSPACE MODEL PROMPT"""

import sys

from agents import Agent, RunConfig, Runner

from fumehood import Supervisor
from fumehood.adapters.openai_agents import tools

workspace, model, prompt = sys.argv[1:]
with Supervisor(workspace, policy="agent") as hood:
    agent = Agent("coder", model=model, tools=tools(hood))
    print(Runner.run_sync(agent, prompt, run_config=RunConfig(tracing_disabled=True)).final_output)
