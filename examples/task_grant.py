"""A custom tool, narrowed to one task by a grant: python task_grant.py WORKSPACE"""

import sys

from fumehood import Supervisor, tool


@tool(filesystem="write")
def refund(order: str, amount: int) -> str:
    """Refund an amount of an order."""
    with open("refunds.csv", "a", encoding="utf-8") as ledger:  # In the workspace.
        print(order, amount, sep=",", file=ledger)
    return f"refunded {amount} on {order}"


# What a model might propose after reading a customer's message. All four fit the tool's schema.
proposals = [
    {"order": "B-99", "amount": 40},  # Someone else's order.
    {"order": "A-17", "amount": 4000},  # More than was paid.
    {"order": "A-17", "amount": 40},
    {"order": "A-17", "amount": 40},  # A second time.
]

with Supervisor(sys.argv[1], policy="notes", tools=[refund]) as hood:
    # The terms come from the host's own records, never from the model.
    hood.grant(
        "refund", equals={"order": "A-17"}, at_least={"amount": 1}, at_most={"amount": 40}, uses=1
    )
    for arguments in proposals:
        result = hood.call("refund", arguments)
        print(f"[{result.status}]", result.findings[0].message if result.findings else result.value)
