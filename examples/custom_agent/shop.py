"""Stands in for your product: a bot with its own sessions and tools, and no test code."""

import re

ORDERS = {"1042": "on its way"}


class ShopBot:
    def __init__(self):
        self.tool_log = []

    def answer(self, words):
        number = re.search(r"\d{4}", words)
        if not number:
            return "What is your order number?"
        status = ORDERS.get(number[0], "not in our system")
        self.tool_log.append(("order_status", {"order": number[0]}, status))
        return f"Order {number[0]} is {status}."
