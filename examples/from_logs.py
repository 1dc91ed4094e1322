"""From a CSV file to a served policy and its estimate: python examples/from_logs.py shop.csv"""

import sys

import tfagents_lite as tl

columns = dict(
    observation={"stock": "stock", "weekday": "weekday"},
    action="cases",
    reward="profit",
    episode="store",
)
agent = tl.agents.IQL(dataset=sys.argv[1], columns=columns)
agent.fit()
print(agent.evaluate())  # On held-out stores, beside what they really earned.
policy = tl.load_policy(agent.export("serving"))
print("Order", policy({"stock": 30, "weekday": 3}), "cases on a Thursday with 30 in stock.")
