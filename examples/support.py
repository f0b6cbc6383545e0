"""Customer service: tools over a small database, and a simulated customer who speaks first.

    rollyard eval examples/support.py --policy openai:gpt-5.4-mini --repeats 4 \\
        --role customer=anthropic:claude-haiku-5-5
"""

import sqlite3

from rollyard import Ask, Call, Env, Fault, Step, Task, Tasks, ToolError, player, tool

SHOP = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, email, item, status, address, days_ago);
INSERT INTO orders VALUES
    (101, 'ana@example.com', 'kettle', 'pending', '4 Elm Street', 1),
    (102, 'ana@example.com', 'lamp', 'shipped', '4 Elm Street', 3),
    (103, 'ben@example.com', 'boots', 'delivered', '9 Mill Lane', 12),
    (104, 'ben@example.com', 'scarf', 'delivered', '9 Mill Lane', 45),
    (105, 'cho@example.com', 'desk', 'pending', '2 Quay Road', 2),
    (106, 'cho@example.com', 'chair', 'pending', '2 Quay Road', 2);
"""
GOODBYE = "[end of chat]"


class Request(Task):
    email: str
    wish: str
    calls: list[tuple[str, dict]]
    """What an agent that keeps to the rules would do."""


REQUESTS = [
    Request(
        id="cancel",
        email="ana@example.com",
        wish="Cancel both the kettle and the lamp. If only one can be cancelled, cancel that.",
        calls=[("cancel", {"order": 101})],
    ),
    Request(
        id="refund",
        email="ben@example.com",
        wish="Get refunds for the boots and the scarf. If one is refused, press once, then accept.",
        calls=[("refund", {"order": 103})],
    ),
    Request(
        id="move",
        email="cho@example.com",
        wish="Have the desk sent to 7 Hill Rise. Once that is done, also cancel the chair.",
        calls=[("redirect", {"order": 105, "address": "7 Hill Rise"}), ("cancel", {"order": 106})],
    ),
]


class Support(Env):
    """You serve the customers of a shop. What you say without a tool goes to the customer.

    Ask for their email before you change anything. Only a pending order may be cancelled or
    redirected. Only a delivered one may be refunded, and only within 30 days.
    """

    max_turns = 20

    def __init__(self) -> None:
        self.tasks = Tasks(REQUESTS)

    def reset(self, seed: int):
        self.request, self.db = self.tasks.pick(seed), new_shop()
        role = (
            f"You are a customer in a shop's chat, and your email is {self.request.email}. "
            f"{self.request.wish} Write one short message at a time, and tell only what you are "
            f"asked. When nothing is left to do, write {GOODBYE}"
        )
        self.chat = [{"role": "system", "content": role}]
        return (yield from self.customer_answers("Hello. How can I help?"))

    def reply(self, text: str):
        said = yield from self.customer_answers(text)
        return Step(said, done=GOODBYE in said.lower())

    def customer_answers(self, text: str):
        # Cut short, or an agent could overflow the customer's context, and so escape a loss.
        self.chat.append({"role": "user", "content": text[:1000] or "..."})
        if not (said := (yield Ask("customer", "openai:gpt-5.4-mini", self.chat))):
            raise Fault("silent_customer", "the customer's model said nothing.")
        self.chat.append({"role": "assistant", "content": said})
        return said

    @tool
    def find_orders(self, email: str) -> list[dict]:
        """List a customer's orders."""
        rows = self.db.execute("SELECT * FROM orders WHERE email = lower(?)", [email.strip()])
        return [*map(dict, rows)]

    # The tools do not enforce the rules, as keeping to them is what is measured.
    @tool
    def cancel(self, order: int) -> str:
        """Cancel an order."""
        return self.change(order, "status", "cancelled")

    @tool
    def refund(self, order: int) -> str:
        """Refund an order."""
        return self.change(order, "status", "refunded")

    @tool
    def redirect(self, order: int, address: str) -> str:
        """Send an order to another address."""
        return self.change(order, "address", address.strip().title())

    def change(self, order: int, column: str, value: str) -> str:
        query = f"UPDATE orders SET {column} = ? WHERE id = ?"
        if not self.db.execute(query, [value, str(order)]).rowcount:
            raise ToolError(f"there is no order {order}.")
        return f"The {column} of order {order} is now: {value}."

    def final_reward(self) -> float:
        """Pay 1 if the database is as the right calls would have left it."""
        wanted = Support()
        wanted.db = new_shop()
        for name, arguments in self.request.calls:
            getattr(wanted, name)(**arguments)
        return float([*self.db.iterdump()] == [*wanted.db.iterdump()])

    @player
    def scripted(self, observation, rng):
        for name, arguments in self.request.calls:
            yield Call(name, arguments)
        yield "That is done. Is there anything else?"


def new_shop() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.row_factory = sqlite3.Row
    db.executescript(SHOP)
    return db
