"""A tool loop on the Anthropic SDK: python anthropic_loop.py WORKSPACE MODEL PROMPT"""

import sys

from anthropic import Anthropic

from fumehood import Supervisor

workspace, model, prompt = sys.argv[1:]
messages = [{"role": "user", "content": prompt}]

with Anthropic() as client, Supervisor(workspace, policy="notes") as hood:
    for _ in range(10):
        response = client.messages.create(
            model=model, max_tokens=4096, messages=messages, tools=hood.tools("anthropic")
        )
        if not any(block.type == "tool_use" for block in response.content):
            print(*(block.text for block in response.content if block.type == "text"))
            break
        results = hood.submit(response)
        for result in results:
            print(f"[{result.status}] {result.tool}")
        messages.append({"role": "assistant", "content": response.content})
        # One user message holds all the results, and a rejection goes back with its reason.
        messages.append({"role": "user", "content": [result.reply() for result in results]})
    else:
        sys.exit("The model was still calling tools after 10 steps.")
