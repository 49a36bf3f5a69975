"""Makes a session follow an agent's steps, by wrapping its methods and through its callbacks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import smolagents  # type: ignore[import-untyped]

from memcli.integrations._adapter import PendingCall, record_result
from memcli.integrations.smolagents.messages import History
from memcli.integrations.smolagents.steps import (
    PLAN,
    Outcome,
    Turn,
    calls_of,
    request_in,
    turns_of,
)
from memcli.memory import Memory, session_of
from memcli.messages.read import Reply
from memcli.session.fit import Conversation
from memcli.session.scopes import ConversationScope
from memcli.steps import ActionStep, DelegationStep, Step, batches


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Put `wrapper` in a method's place, on this object alone. It gets the method first."""
    setattr(owner, name, partial(wrapper, getattr(owner, name)))


class Recorder:
    """Changes nothing that the agent does."""

    def __init__(self, agent: Any, memory: Memory) -> None:
        self._agent, self._memory, self._session = agent, memory, session_of(memory)
        self._earlier: list[Turn] = []
        self._conversation: Conversation | None = None
        self._outcomes: list[Outcome] = []
        self._counted = self._shown = None
        self._carries_on = True
        self.scope = ConversationScope()
        self.code: str | None = None
        """The identity of the block of code that is running."""
        wrap(agent.memory, "reset", self._reset)
        wrap(agent, "_run_stream", self._run)  # Tasks fire no callback.
        wrap(agent, "_step_stream", self._step)
        wrap(agent, "write_memory_to_messages", self._messages)
        if hasattr(agent, "execute_tool_call"):
            wrap(agent, "execute_tool_call", self._execute)
        elif getattr(agent, "executor_type", None) == "local":
            wrap(agent.python_executor, "send_tools", self._send_tools)
        for kind in smolagents.ActionStep, smolagents.PlanningStep:
            agent.step_callbacks.register(kind, self._on_step)

    def _opened(self) -> Conversation:
        self._conversation = self._conversation or self._take_over()
        return self._conversation

    def _take_over(self) -> Conversation:
        """A new agent has only its task, so what the session held stands before its steps."""
        backlog, session = self._session.backlog, self._session
        logged: list[Step] = backlog.read(lambda: session.state().conversation(), [])
        stored = list(filter(_is_agents, logged))
        owned, last = {step.step_number for step in stored}, 0
        if len(self._agent.memory.steps) <= 1:
            earlier = (_ended(step) for step in stored if step.kind != "system")
            self._earlier = batches(earlier) if self._carries_on else []
            last = backlog.read(lambda: session.info().steps, 0)
        return Conversation(
            self._session,
            owns=lambda step: step.step_number in owned,
            may_hold=lambda number: number > last or number in owned,
        )

    def _history(self, *pending: Any) -> History:
        self._opened()
        own = turns_of([*self._agent.memory.steps, *pending], self._agent)
        return History([*self._earlier, *own], self._agent)

    def _follow(self, *pending: Any) -> None:
        history, system = self._history(*pending), self._agent.memory.system_prompt.system_prompt
        with self._in_scope():
            self._opened().follow(history.bodies, system=system, adapt=history.adapt)

    @contextmanager
    def _in_scope(self) -> Iterator[None]:
        """Be in this agent's conversation, whichever thread runs it."""
        scopes = self._session.scopes
        with scopes.entering(self.scope):
            yield
            self.scope = scopes.current() or self.scope

    def reach(self) -> set[int] | None:
        """What the memory tools may reach. In an unnamed session, other agents' steps are not."""
        return None if self._session.is_named else self.scope.reach(self._session.info().id)

    def _messages(self, write: Callable[..., Any], summary_mode: bool = False) -> Any:
        self._follow()
        return write(summary_mode=summary_mode)

    def _reset(self, reset: Callable[[], None]) -> None:
        reset()
        self._earlier, self._carries_on = [], False
        if self._session.is_named:
            self._session.backlog.write(self._hide_earlier_runs)
        else:  # Another agent may still have those steps, and a reset would hide them from it.
            self._opened().start_afresh()

    def _hide_earlier_runs(self) -> None:
        if self._session.state("task").conversation():  # Notes for the first run are meant for it.
            self._memory.reset()

    def _run(self, run: Callable[..., Any], task: str, **options: Any) -> Iterator[Any]:
        self._follow()
        try:
            for event in run(task=task, **options):
                if isinstance(event, smolagents.FinalAnswerStep):
                    self._follow()
                    self._end_task(state="completed")
                yield event
        except Exception as error:
            self._end_task(state="failed", extra={"error": str(error)})
            raise

    def _end_task(self, **news: Any) -> None:
        def write() -> None:
            for task in [step for step in self._opened().steps() if step.kind == "task"][-1:]:
                record_result(self._memory, task.handle, **news)

        self._session.backlog.write(write)

    def _step(self, stream: Callable[..., Any], step: Any) -> Iterator[Any]:
        step.memcli_outcomes = self._outcomes = []
        for event in stream(step):
            if isinstance(event, smolagents.ToolCall) and self._counted is not step:
                calls = calls_of(step, self._agent)
                self.code = (
                    self._session.backlog.read(partial(self._session.identity, calls[0]), None)
                    if step.code_action
                    else None
                )
                # Whether a call is final is known only at its end, and cannot be added later.
                may_end = any("final_answer" in f"{call.peer}{call.text}" for call in calls)
                self._record_reply(step, [] if may_end else [[*calls]])
            yield event

    def _on_step(self, step: Any) -> None:
        if self._shown is not step:
            # As a reply, it is new even if a run before the last reset said the same.
            tasks = [s for s in self._agent.memory.steps if isinstance(s, smolagents.TaskStep)][-1:]
            self._record_reply(step, turns_of([*tasks, step], self._agent)[len(tasks) :])
        self._follow(step)

    def _record_reply(self, step: Any, turns: list[Turn]) -> None:
        usage = step.token_usage if self._counted is not step else None
        counts = None
        if usage and usage.input_tokens:
            counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        history, model = History(turns, self._agent), getattr(self._agent.model, "model_id", None)
        # A plan or a conclusion has another prompt than the one counted, so it calibrates nothing.
        is_action = isinstance(step, smolagents.ActionStep) and bool(step.model_input_messages)
        reply = Reply(history.bodies, model, counts, is_one_prompt=is_action)
        with self._in_scope():
            self._opened().record_reply(reply, history.adapt)
        self._counted, self._shown = step, step if turns else None

    def _execute(self, execute: Callable[..., Any], tool_name: str, arguments: Any) -> Any:
        call = Outcome(tool_name, arguments)
        try:
            with self._session.scopes.entering(self.scope):
                result = execute(tool_name, arguments)
        except Exception as error:
            self._outcomes.append(replace(call, error=str(error) or type(error).__name__))
            raise
        self._outcomes.append(replace(call, result=_observation(result)))
        return result

    def _send_tools(self, send: Callable[..., Any], tools: dict[str, Any]) -> Any:
        team = self._agent.managed_agents
        return send(tools | {name: self._delegating(name, team[name]) for name in team})

    def _delegating(self, name: str, member: Any) -> Callable[..., Any]:
        """A managed agent for code to call. The model sees only what that code prints."""

        def delegate(task: str, **options: Any) -> Any:
            request = request_in({"task": task} | options)
            sent = PendingCall(self._memory)
            with self._session.scopes.entering(self.scope):
                sent.store(DelegationStep(request, name, state="working"))
            with sent.recording_failure():
                answer = member(task, **options)
            sent.end(response=str(answer))
            return answer

        return delegate


def _is_agents(step: Step) -> bool:
    """Notes are sent anyway, and a delegation without a call's id was made inside a call."""
    if isinstance(step, DelegationStep):
        return bool(step.call_id)
    return step.kind != "note" or PLAN.items() <= (step.extra or {}).items()


def _ended(step: Step) -> Step:
    """A call that was running when its process stopped will get no result."""
    is_running = isinstance(step, ActionStep | DelegationStep) and step.state == "working"
    return replace(step, state="canceled") if is_running else step  # type: ignore[call-arg]


def _observation(result: object) -> str:
    """Media go to the agent's state, under a name by which later calls can pass them on."""
    names = {smolagents.AgentImage: "image.png", smolagents.AgentAudio: "audio.mp3"}
    name = names.get(type(result))
    return f"Stored '{name}' in memory." if name else str(result).strip()
