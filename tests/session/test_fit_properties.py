"""The six rules of `fit`, while a conversation is changed at random."""

import json
import random
import re
from copy import deepcopy
from dataclasses import dataclass
from itertools import count

import pytest

from memcli import Memory
from memcli.memory import session_of
from tests.providers import Call, Provider, request_tokens
from tests.session.styles import STYLES, TOOLS, answering, asking, log, read, said, user

WORD = re.compile(r"word_\d+_x")
"""Each text has its own, so that wherever it turns up it says what it came from."""


@dataclass
class Turn:
    messages: list
    steps: list
    """The words of each step."""


class Caller:
    def __init__(self, style, seed, db):
        self.style, self.draw, self.db = style, random.Random(seed), db
        self.memory, self.numbers = Memory(db), count()
        self.turns, self.branches, self.erased = [self.question()], [], set()

    def word(self):
        return f"word_{next(self.numbers)}_x"

    def question(self):
        return Turn([user(log(word := self.word(), self.draw.choice((1, 1, 50))))], [{word}])

    def turn(self):
        if (kind := self.draw.random()) < 0.2:
            return self.question()
        if kind < 0.35:
            ending = {"phase": "final_answer"} if self.style == "responses" else {}
            return Turn([said(word := self.word()) | ending], [{word}])
        words = [(self.word(), self.word()) for _ in range(self.draw.choice((1, 1, 3)))]
        calls = [Call("read", {"path": path}, f"id{next(self.numbers)}") for path, _ in words]
        sizes = (self.draw.choice((1, 20, 60, 300)) for _ in calls)
        results = {c.id: log(w, n) for c, (_, w), n in zip(calls, words, sizes, strict=True)}
        messages = [*asking(self.style, calls), *answering(self.style, results)]
        return Turn(messages, [set(each) for each in words])

    def append(self):
        self.turns += (self.turn() for _ in range(self.draw.randint(1, 3)))

    def edit(self):
        old = self.turns[at := self.draw.randrange(len(self.turns))]
        before, after = self.draw.choice(sorted(self.draw.choice(old.steps))), self.word()
        if not any(step & self.erased for step in old.steps):
            messages = json.loads(json.dumps(old.messages).replace(before, after))
            steps = [{after if word == before else word for word in step} for step in old.steps]
            self.turns[at] = Turn(messages, steps)

    def remove(self):
        if len(self.turns) > 1:
            del self.turns[self.draw.randrange(1, len(self.turns))]

    def fork(self):
        self.branches.append(list(self.turns))
        self.turns = list(self.draw.choice(self.branches))
        del self.turns[self.draw.randint(1, len(self.turns)) :]

    def restart(self):
        self.memory.close()
        self.memory = Memory(self.db)

    def forget(self):
        """Every copy of one step, as someone would who had searched for its words."""
        words = self.draw.choice(self.draw.choice(self.turns).steps)
        doomed = [step for step in self.memory.steps() if words_of(step) & words]
        self.memory.forget(*(step.handle for step in doomed))
        self.erased.update(*map(words_of, doomed))


def words_of(step):
    return set(WORD.findall(" ".join(step.parts)))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("seed", range(6))
def test_fit_keeps_its_rules(db, style, seed):
    caller, model = Caller(style, seed, db), Provider()
    policy = ("adaptive", "adaptive", "trim")[seed % 3]
    moves = [caller.append] * 6 + [caller.edit, caller.remove, caller.fork, caller.restart]
    before = []
    for _ in range(45):
        caller.draw.choice([*moves, caller.forget])()
        if caller.turns[-1].messages[-1].get("role") == "assistant":
            caller.turns.append(caller.question())
        if len(caller.turns) == 1 and caller.erased:  # Alone, an erased question is asked anew.
            caller.turns.append(caller.question())
        messages = [message for turn in caller.turns for message in turn.messages]
        given, stored = deepcopy(messages), {s.step_number for s in caller.memory.steps()}

        sent = caller.memory.fit(messages, 3000, style=style, policy=policy, tools=TOOLS[style])

        steps = [step for turn in caller.turns for step in turn.steps]
        live = [step for step in steps if not step & caller.erased]
        request = {"messages": sent, "tools": TOOLS[style]}
        model.check(style, request)
        assert messages == given
        if live == steps and request_tokens(request | {"messages": messages}) < 2900:
            assert sent == messages
        assert set(WORD.findall(json.dumps(sent))) <= set().union(*live)
        assert all(any(m is own for own in messages) for m in sent if m in messages)
        newest = [t for t in caller.turns if t.messages[0].get("role") == "user"][-1]
        assert newest.steps[0] & caller.erased or newest.messages[0] in sent
        assert request_tokens(request) <= 3000

        followed = session_of(caller.memory).state().conversation()
        assert list(map(words_of, followed)) == live
        new = [words_of(s) for s in caller.memory.steps() if s.step_number not in stored]
        assert new == [step for step in live if step not in before]
        assert not any(words_of(step) & caller.erased for step in caller.memory.steps())
        before = live
    caller.memory.close()


@pytest.mark.parametrize("seed", range(4))
def test_the_log_follows_messages_that_say_the_same_and_a_restart_adds_nothing(db, seed):
    draw, turns = random.Random(seed), []
    choices = [[user("a")], [user("b")], [said("c")], [{"role": "system", "content": "d"}]]
    choices += (read("openai", "same", result) for result in "ef")
    for _ in range(30):
        at = draw.choice((0, draw.randint(0, len(turns)), len(turns), len(turns)))
        turns[at : at + draw.randrange(3)] = draw.choices(choices, k=draw.randrange(3))
        messages, counts = [message for turn in turns for message in turn], set()
        for _ in range(2):
            with Memory(db) as memory:
                assert memory.fit(messages) == messages
                followed = session_of(memory).state().conversation()
                counts.add(len(memory.steps()))
            texts = [getattr(step, "result", "") or step.text for step in followed]
            assert texts == [turn[-1]["content"] for turn in turns]
        assert len(counts) == 1
