"""Three invented agents that write no code, each run through `fit` with a scripted model."""

import json
import random

from memcli import Memory


class Agent:
    """A conversation, with what its requests must go on holding, and the latest request."""

    def __init__(self, system, budget, seed):
        self.budget, self.draw = budget, random.Random(seed)
        self.memory = Memory(":memory:")
        self.messages = [{"role": "system", "content": system}]
        self.instructions, self.request = [], []
        self.actions = []
        """For each action, the words that one line must have: what it was, and how it ended."""

    def hears(self, words):
        self.messages.append({"role": "user", "content": words})
        self.instructions.append(words)

    def says(self, words):
        self._asks_the_model()
        self.messages.append({"role": "assistant", "content": words})

    def calls(self, tool, arguments, result, *kept):
        self._asks_the_model()
        id = f"call_{len(self.messages)}"
        function = {"name": tool, "arguments": json.dumps(arguments)}
        content = result if isinstance(result, str) else json.dumps(result)
        self.messages += [
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": id, "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": id, "content": content},
        ]
        self.actions += [(tool, *kept)] if kept else []

    def text(self):
        """The latest request, with a whole call on the same line as its result."""
        lines = []
        for message in self.request:
            if calls := message.get("tool_calls"):
                lines.append(" ".join(calls[0]["function"].values()))
            elif message["role"] == "tool" and message in self.messages:
                lines[-1] += " " + message["content"].replace("\n", " ")
            else:
                lines.append(message["content"])
        return "\n".join(lines)

    def missing(self):
        """The instructions and actions that the latest request lacks."""
        text = self.text()
        lines = text.split("\n")
        return [each for each in self.instructions if each not in text] + [
            words
            for words in self.actions
            if not any(all(word in line for word in words) for line in lines)
        ]

    def _asks_the_model(self):
        self.request = self.memory.fit(self.messages, self.budget)


def support(turns, budget, seed=0, refunds_every=3):
    """Looks up orders full of product codes, and refunds some. A fifth of refunds are declined."""
    agent = Agent("You work at the help desk of a garden shop.", budget, seed)
    rules = {
        5: "Anything above 90 euros goes to the original card, not to store credit.",
        40: "Customers in Norway get their emails in English.",
    }
    draw = agent.draw
    for turn in range(turns):
        order, amount = f"G-{41000 + turn * 7}", draw.randrange(500, 9000) / 100
        if turn in rules:
            agent.hears(rules[turn])
            agent.says("Understood.")
            continue
        is_refund = turn % refunds_every == 0
        agent.hears(f"Refund {order}, it came broken." if is_refund else f"Where is {order}?")
        items = [
            {"sku": f"SKU-{draw.randrange(10**5):05}-{draw.choice('ABC')}", "count": 1 + n}
            for n in range(draw.randint(3, 8))
        ]
        found = {"order_id": order, "status": "shipped", "total": amount, "items": items}
        agent.calls("get_order", {"order_id": order}, found)
        if not is_refund:
            agent.says(f"It has left our warehouse, and should arrive in {turn % 4 + 2} days.")
            continue
        status = "declined" if draw.random() < 0.2 else "paid"
        refund = {"id": f"rf_{draw.getrandbits(32):08x}", "amount": amount, "currency": "eur"}
        refund |= {"created": 1_700_000_000 + turn, "items": items, "status": status}
        refund |= {"failure_reason": "card_expired"} if status == "declined" else {}
        agent.calls(
            "issue_refund", {"order_id": order, "amount": amount}, {"refund": refund}, order, status
        )
        agent.says("I have sent that to the payment provider.")
    return agent


DISHES = ("lentil soup", "risotto", "fish pie", "dumplings", "flatbread", "ratatouille", "pancakes")
ASKED = (
    "What goes well with {dish} for {n} people?",
    "We had {dish} {n} days ago. Any twist on it?",
    "Can I freeze {dish} for {n} weeks?",
    "I have {n} minutes tonight. Is {dish} realistic?",
)
ADVICE = (
    "Start with the onions, over a low flame, and give them {n} minutes.",
    "A squeeze of lemon at the end brightens {dish} a good deal.",
    "Leftovers keep for {n} days in a closed box.",
    "If it turns out thick, loosen it with {n} spoons of stock.",
    "A green salad is all that {dish} needs beside it.",
    "Warm the plates for {n} minutes while you finish.",
)
PREFERENCES = {
    8: "My daughter reacts badly to walnuts. Never put them in anything.",
    31: "Our oven only reaches 200 degrees.",
    77: "Grandpa eats with us on Sundays, and he likes his food soft.",
}


def chat(turns, budget, seed=0):
    """Talks about cooking, at length, and has no tools."""
    agent = Agent("You help a family to plan its meals.", budget, seed)
    draw = agent.draw
    for turn in range(turns):
        dish = draw.choice(DISHES)
        agent.hears(PREFERENCES.get(turn) or draw.choice(ASKED).format(dish=dish, n=turn + 2))
        advice = (each.format(dish=dish, n=draw.randint(2, 400)) for each in ADVICE * 2)
        agent.says(" ".join(draw.sample(list(advice), 8)))
    return agent


PLACES = ("Alder Fen", "Brine Marsh", "Cobble Weir", "Dunlin Flats", "Eel Reach")
MEASURES = ("nitrate", "salinity", "turbidity", "oxygen")


def research(turns, budget, seed=0):
    """Searches and reads long reports, files findings, and asks an archive for copies."""
    agent = Agent("You research water quality for a river trust.", budget, seed)
    steering = {
        0: "Survey what is known of the estuary's water since 1990.",
        12: "Leave out anything that the port authority paid for.",
        45: "Give concentrations in milligrams per litre.",
        130: "The trustees care most about Eel Reach.",
    }
    draw = agent.draw
    for turn in range(turns):
        place, measure, report = draw.choice(PLACES), draw.choice(MEASURES), f"WQ-{2000 + turn}"
        if turn in steering:
            agent.hears(steering[turn])
        if turn % 10 == 4:
            arguments = {"source": report, "claim": f"{measure} rose at {place}"}
            status = "duplicate" if draw.random() < 0.3 else "saved"
            agent.calls("save_finding", arguments, {"result": status}, report, status)
        elif turn % 10 == 9:
            status = draw.choice(("refused", "approved"))
            letter = f"Thank you for writing.\n{'We hold many such papers. ' * 30}\n"
            letter += f"Your request was {status}.\nThe reading room opens at nine."
            agent.calls("submit_copy_request", {"report": report}, letter, report, status)
        elif turn % 2:
            hits = [{"id": f"WQ-{draw.randrange(2000)}", "title": place} for _ in range(10)]
            agent.calls("search", {"query": f"{measure} {place}"}, {"status": "ok", "hits": hits})
        else:
            lines = (
                f"At station ST-{draw.randrange(900)}, {measure} averaged {draw.random():.2f}"
                f" in {1990 + year}."
                for year in range(30)
            )
            agent.calls("fetch_document", {"id": report}, "\n".join([f"# {place}", *lines]))
        if turn % 25 == 20:
            agent.says(f"So far, {measure} at {place} shows the clearest trend, as in {report}.")
    agent.says("Here is the survey.")
    return agent
