"""One small application, written for each real framework, which talks to a scripted provider.

    with Model() as model:
        app = LangChain(model, "agent.db")
        turn = app.say("ann", "Audit them", Call("read", {"number": 1}))

Each holds its users' conversations in the way that its framework does, and gives memcli nothing
but a budget unless a test says otherwise.
"""

import asyncio
import json
from dataclasses import dataclass

import agents
import pydantic_ai
import smolagents
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import RemoveMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from openai import AsyncOpenAI
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from memcli import Memory
from memcli.integrations.langchain import MemoryMiddleware
from memcli.integrations.openai_agents import MemorySession
from memcli.integrations.pydantic_ai import MemoryCapability
from memcli.integrations.smolagents import attach
from memcli.integrations.tools import MemoryTools
from tests.providers import Call, Provider

PROMPT = "You audit ledgers."


def page(number):
    return " ".join(f"page {number} row {row} holds {number * 977 + row}." for row in range(25))


def reads(*numbers):
    return [Call("read", {"number": number}) for number in numbers]


class Model(Provider):
    """Gives the replies in `coming`, in turn."""

    def __init__(self, **options):
        self.coming = []
        super().__init__(lambda body: self.coming.pop(0), **options)


@dataclass
class Turn:
    """The requests that followed from one message of a user's."""

    requests: list

    @property
    def first(self):
        return json.dumps(self.requests[0])

    @property
    def last(self):
        return json.dumps(self.requests[-1])

    @property
    def all(self):
        return json.dumps(self.requests)

    @property
    def result(self):
        """What the last tool answered."""
        return json.dumps(self.requests[-1]["messages"][-1]["content"])


class App:
    """`path=None` leaves memcli out. With `named`, each user's session is given a name."""

    apis = ("chat",)
    budget = 4000
    manual = None
    holds_messages = True
    """Whether the application has the conversation between runs, or leaves it to memcli."""

    def __init__(self, model, path, *, api="chat", named=False, redact=False, **settings):
        self.model, self.path, self.api = model, path, api
        self.named, self.redact = named, redact
        self.settings = {"budget": self.budget} | settings
        self.prompt = PROMPT
        self.on_act = lambda: "Acted."
        self.opened, self.held = {}, {}
        self._lengths, self._agents = {}, {}
        self.llm = self.connect()

    def say(self, user, text, *replies, answer="Done."):
        """Run the agent. The model gives the replies, each a call or several, and then answers."""
        start = len(self.model.requests)
        self.model.coming = self.script(replies, answer)
        if user not in self._agents:
            self._agents[user] = self.build(user)
        self._lengths.setdefault(user, []).append(self.length(user))
        assert self.run(self._agents[user], user, text) == answer
        assert (self.model.coming, self.model.refusals) == ([], [])
        return Turn(self.model.requests[start:])

    def take_back(self, user):
        """Remove the user's last message and all that followed, as editing it does."""
        self.cut(user, self._lengths[user].pop())

    def turns(self, user):
        return len(self._lengths.get(user, ()))

    def restart(self):
        """Keep only the database, and what an application would have saved by itself."""
        for memory in self.opened.values():
            memory.close()
        self.opened, self._agents = {}, {}

    def memory(self, user):
        """What the adapter is given."""
        name = (user,) if self.named else ()
        if name not in self.opened:
            self.opened[name] = Memory(self.path, *name, redact=self.redact)
        return self.opened[name]

    def session(self, user):
        """Where the user's steps are recorded."""
        return user if self.named else "default"

    def stored(self, user):
        """The user's session, as another program finds it."""
        return Memory(self.path, self.session(user))

    def tools(self):
        def read(number: int) -> str:
            """Read a page.

            Args:
                number: Which one.
            """
            return page(number)

        def act() -> str:
            """Do something that must not be done twice."""
            return self.on_act()

        return [read, act]

    def script(self, replies, answer):
        return [*replies, answer]

    def length(self, user):
        return len(self.held.get(user, ()))

    def cut(self, user, length):
        self.held[user] = self.held[user][:length]

    def history(self, user):
        return self.held[user]

    def roles_holding(self, text):
        """The roles of those messages of the last request that hold the text."""
        messages = self.model.requests[-1]["messages"]
        return [message["role"] for message in messages if text in json.dumps(message)]


class Fit(App):
    def connect(self):
        return self.model.openai()

    def build(self, user):
        return self.path and MemoryTools(self.memory(user), self.settings["budget"])

    def run(self, tools, user, text):
        own = {tool.__name__: tool for tool in self.tools()}
        schemas = [{"type": "function", "function": {"name": name}} for name in own]
        schemas += tools.schemas() if tools and self.settings["budget"] else []
        messages = self.held.setdefault(user, [])
        messages.append({"role": "user", "content": text})
        while (reply := self._ask(user, messages, schemas)).tool_calls:
            for call in reply.tool_calls:
                name, given = call.function.name, json.loads(call.function.arguments)
                result = own[name](**given) if name in own else tools.call(name, given)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return reply.content

    def _ask(self, user, messages, schemas):
        sent = [{"role": "system", "content": self.prompt}, *messages]
        if self.path:
            sent = self.memory(user).fit(sent, tools=schemas, **self.settings)
        reply = self.llm.chat.completions.create(model="m", messages=sent, tools=schemas)
        if self.path:
            self.memory(user).record_reply(reply)
        messages.append(reply.choices[0].message)
        return messages[-1]


def langchain_model(provider, api="chat", **more):
    given = {"model": "m", "base_url": provider.url, "api_key": "none", "max_retries": 0, **more}
    if api == "anthropic":
        return ChatAnthropic(max_tokens=99, **given)
    return ChatOpenAI(use_responses_api=api == "responses", stream_usage=True, **given)


class Threadless(App):
    """LangChain without a checkpointer or a thread: the application passes all messages."""

    saver = None

    def connect(self):
        return langchain_model(self.model, self.api)

    def build(self, user):
        if self._agents and not self.named:
            return next(iter(self._agents.values()))  # One agent serves everyone.
        middleware = [MemoryMiddleware(self.memory(user), **self.settings)] if self.path else []
        options = {"system_prompt": self.prompt, "checkpointer": self.saver}
        return create_agent(self.llm, self.tools(), middleware=middleware, **options)

    def run(self, agent, user, text):
        self.held[user] = agent.invoke({"messages": [*self.held.get(user, ()), text]})["messages"]
        return self.held[user][-1].text


class LangChain(Threadless):
    """A thread for each user, in a checkpointer that outlives a restart."""

    apis = ("chat", "responses", "anthropic")
    manual = "langchain"

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.saver = InMemorySaver()

    def run(self, agent, user, text):
        self.held[user] = agent.invoke({"messages": [text]}, self._thread(user))["messages"]
        return self.held[user][-1].text

    def cut(self, user, length):
        removed = [RemoveMessage(message.id) for message in self.held[user][length:]]
        if length:
            self.build(user).update_state(self._thread(user), {"messages": removed})
        else:
            self.saver.delete_thread(user)
        super().cut(user, length)

    def session(self, user):
        return f"{super().session(user)}/{user}"

    def _thread(self, user):
        return {"configurable": {"thread_id": user}}


class OpenAIAgents(App):
    """The session is the conversation, so an unnamed one is cleared for the next user."""

    apis = ("chat", "responses")
    manual = "openai-agents"
    holds_messages = False
    _speaker = None

    def connect(self):
        client = AsyncOpenAI(base_url=self.model.url, api_key="none", max_retries=0)
        if self.api == "responses":
            return agents.OpenAIResponsesModel("m", client)
        return agents.OpenAIChatCompletionsModel("m", client)

    def say(self, user, *args, **options):
        if not self.named and self._speaker not in (None, user):
            asyncio.run(self._session(self._speaker).clear_session())
            self.held, self._lengths = {}, {}
        self._speaker = user
        return super().say(user, *args, **options)

    def build(self, user):
        if self._agents and not self.named:
            return next(iter(self._agents.values()))
        if not self.path:
            return agents.SQLiteSession(user)
        return MemorySession(self.memory(user), **self.settings)

    def run(self, session, user, text):
        tools = [*map(agents.function_tool, self.tools())]
        tools += session.tools if self.path and self.settings["budget"] else []
        agent = agents.Agent("auditor", instructions=self.prompt, model=self.llm, tools=tools)
        options = {"session": session, "max_turns": 99}
        if self.path:
            config = agents.RunConfig(call_model_input_filter=session.input_filter)
            options |= {"run_config": config, "hooks": session.hooks}
        result = asyncio.run(agents.Runner.run(agent, text, **options))
        self.held[user] = result.to_input_list()
        return result.final_output

    def take_back(self, user):
        self._lengths[user].pop()
        session = self._session(user)
        while (item := asyncio.run(session.pop_item())) and item.get("role") != "user":
            pass

    def _session(self, user):
        return self._agents.get(user) or self.build(user)


def pydantic_model(provider, api="chat"):
    if api == "anthropic":
        served = AnthropicProvider(base_url=provider.url, api_key="none")
        return AnthropicModel("claude-sonnet-5-5", provider=served)
    kind, name = (OpenAIChatModel, "m") if api == "chat" else (OpenAIResponsesModel, "gpt-6.1-sol")
    return kind(name, provider=OpenAIProvider(base_url=provider.url, api_key="none"))


class PydanticAI(App):
    apis = ("chat", "responses", "anthropic")
    manual = "pydantic-ai"

    def connect(self):
        return pydantic_model(self.model, self.api)

    def build(self, user):
        if self._agents and not self.named:
            return next(iter(self._agents.values()))
        capabilities = [MemoryCapability(self.memory(user), **self.settings)] if self.path else []
        options = {"instructions": self.prompt, "capabilities": capabilities}
        return pydantic_ai.Agent(self.llm, tools=self.tools(), **options)

    def run(self, agent, user, text):
        result = agent.run_sync(text, message_history=self.held.get(user), conversation_id=user)
        self.held[user] = ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
        return result.output

    def session(self, user):
        return f"{super().session(user)}/{user}"


class _Watched(smolagents.OpenAIModel):
    def generate(self, messages, **options):
        self.given = messages
        return super().generate(messages, **options)


class Smolagents(App):
    """An agent for each user. After a restart, the new one is given the steps of the old."""

    budget = 6000
    kind = smolagents.ToolCallingAgent

    def connect(self):
        return _Watched("m", api_base=self.model.url, api_key="none")

    def build(self, user):
        options = {"instructions": self.prompt, "verbosity_level": -1, "max_steps": 99}
        agent = self.kind([*map(smolagents.tool, self.tools())], self.llm, **options)
        if self.path:
            attach(agent, self.memory(user), **self.settings)
        return agent

    def run(self, agent, user, text):
        agent.memory.steps = list(self.held.get(user, ()))
        answer = agent.run(text, reset=not agent.memory.steps)
        self.held[user] = agent.memory.steps
        return answer

    def script(self, replies, answer):
        return [*replies, Call("final_answer", {"answer": answer})]

    def history(self, user):
        steps = (step for step in self.held[user] if isinstance(step, smolagents.ActionStep))
        return [(step.tool_calls, step.error, step.observations) for step in steps]

    def roles_holding(self, text):
        """Before smolagents joins the messages. It marks a result by a word, and not a role."""
        said = ((each.role.value, each.content[0]["text"]) for each in self.llm.given)
        held = ((role, words) for role, words in said if text in words)
        return ["tool" if words.startswith("Observation:") else role for role, words in held]


class CodeAgent(Smolagents):
    budget = 7000
    kind = smolagents.CodeAgent
    manual = "smolagents"

    def script(self, replies, answer):
        def code(reply):
            calls = reply if isinstance(reply, list) else [reply]
            lines = (f"print({call.name}(**{call.arguments}))" for call in calls)
            return "<code>{}</code>".format("\n".join(lines))

        return [*map(code, super().script(replies, answer))]


APPS = [Fit, LangChain, Threadless, OpenAIAgents, PydanticAI, Smolagents, CodeAgent]
