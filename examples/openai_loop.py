"""A tool loop on the OpenAI SDK: python openai_loop.py WORKSPACE MODEL PROMPT"""

import sys

from openai import OpenAI

from fumehood import Supervisor

workspace, model, prompt = sys.argv[1:]
messages = [{"role": "user", "content": prompt}]

with OpenAI() as client, Supervisor(workspace, policy="notes") as hood:
    for _ in range(10):
        response = client.chat.completions.create(
            model=model, messages=messages, tools=hood.tools("openai")
        )
        message = response.choices[0].message
        if not message.tool_calls:
            print(message.content)
            break
        messages.append(message)
        for result in hood.submit(response):
            print(f"[{result.status}] {result.tool}")
            messages.append(result.reply())  # A rejection goes back too, with its reason.
    else:
        sys.exit("The model was still calling tools after 10 steps.")
