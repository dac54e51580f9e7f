"""A CodeAgent whose code runs in the sandbox: python smolagents_agent.py WORKSPACE MODEL PROMPT"""

import sys

from smolagents import CodeAgent, OpenAIModel

from fumehood import Supervisor
from fumehood.adapters.smolagents import FumehoodExecutor

workspace, model, prompt = sys.argv[1:]
with Supervisor(workspace, policy="agent") as hood:
    agent = CodeAgent([], OpenAIModel(model), executor=FumehoodExecutor(hood), verbosity_level=-1)
    print(agent.run(prompt))
