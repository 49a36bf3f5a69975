"""`attach`: recording a smolagents agent, and fitting its requests."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import smolagents  # type: ignore[import-untyped]
from smolagents.agents import populate_template  # type: ignore[import-untyped]
from smolagents.models import get_tool_json_schema  # type: ignore[import-untyped]

from memcli.context.policies import PolicySpec
from memcli.errors import InvalidError
from memcli.integrations.adapter import MemoryOrPath, PendingCall, Setup, record_result, set_up
from memcli.integrations.smolagents.messages import (
    PLAN,
    StepBatch,
    StepMessages,
    ToolOutcome,
    asked_in,
    calls_of,
    is_plan,
    request_in,
    to_messages,
    turns_of,
)
from memcli.integrations.tools import MemoryTools, ScopedTools
from memcli.memory import Memory, session_of
from memcli.messages.read import MESSAGE_TOKENS, ModelReply
from memcli.session.fit import Conversation
from memcli.session.scopes import ConversationScope
from memcli.steps import (
    BY_MODEL,
    WRITTEN_IN,
    ActionStep,
    DelegationStep,
    ScratchpadStep,
    Step,
    batches,
)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Put `wrapper` in a method's place, on this object alone. It gets the method first."""
    setattr(owner, name, partial(wrapper, getattr(owner, name)))


class AgentRecorder:
    """Changes nothing that the agent does."""

    def __init__(self, agent: Any, memory: Memory) -> None:
        self._agent, self._memory, self._session = agent, memory, session_of(memory)
        self._earlier: list[StepBatch] = []
        self._conversation: Conversation | None = None
        self._outcomes: list[ToolOutcome] = []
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
            may_resend=lambda number: number > last or number in owned,
        )

    def _history(self, *pending: Any) -> StepMessages:
        self._opened()
        own = turns_of([*self._agent.memory.steps, *pending], self._agent)
        return StepMessages([*self._earlier, *own], self._agent)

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

    def _record_reply(self, step: Any, turns: list[StepBatch]) -> None:
        usage = step.token_usage if self._counted is not step else None
        counts = None
        if usage and usage.input_tokens:
            counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        history, model = (
            StepMessages(turns, self._agent),
            getattr(self._agent.model, "model_id", None),
        )
        # A plan or a conclusion has another prompt than the one counted, so it calibrates nothing.
        is_action = isinstance(step, smolagents.ActionStep) and bool(step.model_input_messages)
        reply = ModelReply(history.bodies, model, counts, is_one_prompt=is_action)
        with self._in_scope():
            self._opened().record_reply(reply, history.adapt)
        self._counted, self._shown = step, step if turns else None

    def _execute(self, execute: Callable[..., Any], tool_name: str, arguments: Any) -> Any:
        call = ToolOutcome(tool_name, arguments)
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
    return step.kind != "note" or PLAN.items() <= step.extras.items()


def _ended(step: Step) -> Step:
    """A call that was running when its process stopped will get no result."""
    is_running = isinstance(step, ActionStep | DelegationStep) and step.state == "working"
    return replace(step, state="canceled") if is_running else step  # type: ignore[call-arg]


def _observation(result: object) -> str:
    """Media go to the agent's state, under a name by which later calls can pass them on."""
    names = {smolagents.AgentImage: "image.png", smolagents.AgentAudio: "audio.mp3"}
    name = names.get(type(result))
    return f"Stored '{name}' in memory." if name else str(result).strip()


class Budgeter(AgentRecorder):
    """Also fits the requests for actions, plans, and the answer given at `max_steps`."""

    def __init__(self, agent: Any, setup: Setup) -> None:
        super().__init__(agent, setup.memory)
        self._setup, self._concluding = setup, False
        wrap(agent, "_step_stream", self._keep_results)
        wrap(agent, "provide_final_answer", self._conclude)
        wrap(agent, "_generate_planning_step", self._plan)

    def _messages(self, write: Callable[..., Any], summary_mode: bool = False) -> list[Any]:
        agent, history, reserve = self._agent, self._history(), 0
        prompt = agent.memory.system_prompt
        tools = list(map(get_tool_json_schema, getattr(agent, "tools_and_managed_agents", ())))
        if summary_mode:
            reserve = self._excess(
                "planning", "update_plan_pre_messages", "update_plan_post_messages"
            )
        elif self._concluding:
            reserve = self._excess("final_answer", "pre_messages", "post_messages")
        with self._in_scope():
            sent = self._opened().fit(
                history.bodies,
                self._setup.budget,
                self._setup.policy,
                system=prompt.system_prompt,
                tools=None if summary_mode or self._concluding else tools,
                reserve=reserve,
                adapt=history.adapt,
            )
        bodies = [body or history.bodies[source or 0] for source, body in sent]
        # smolagents shows a planner no earlier plans.
        bodies = [body for body in bodies if not (summary_mode and is_plan(body))]
        return [*prompt.to_messages(summary_mode), *to_messages(bodies, agent)]

    def _excess(self, group: str, *names: str) -> int:
        """How much more room these prompts take than the system prompt, which they replace."""
        agent, count = self._agent, self._session.counter
        variables = {
            "task": agent.task,
            "tools": agent.tools,
            "managed_agents": agent.managed_agents,
            "remaining_steps": agent.max_steps - agent.step_number,
        }
        texts = (populate_template(agent.prompt_templates[group][n], variables) for n in names)
        needed = sum(MESSAGE_TOKENS + count(text) for text in texts)
        return max(needed - count(agent.memory.system_prompt.system_prompt), 0)

    def _keep_results(self, stream: Callable[..., Any], step: Any) -> Iterator[Any]:
        """One failure loses a batch's results. They go back in the step, for callbacks to see."""
        try:
            yield from stream(step)
        finally:
            if self._outcomes and step.tool_calls is None:
                step.tool_calls = asked_in(step)
                results = (each.result for each in self._outcomes if each.result)
                step.observations = "\n".join(results) or None

    def _conclude(self, conclude: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._concluding = True
        try:
            return conclude(*args, **kwargs)
        finally:
            self._concluding = False

    def _plan(self, plan: Callable[..., Any], task: str, is_first_step: bool, step: int) -> Any:
        """A first plan is made without the history, so a resumed run must not make one."""
        is_resumed = any(turn[0].kind == "task" for turn in self._earlier)
        return plan(task, is_first_step and not is_resumed, step)


def attach(
    agent: smolagents.MultiStepAgent,
    memory: MemoryOrPath,
    budget: int | None = None,
    policy: PolicySpec = "adaptive",
    *,
    tools: bool | None = None,
) -> Memory:
    """Record the agent's steps from now on, in a memory or the file at a path; return the memory.

    Without a `budget` the model's requests stay as they were. With one they are shortened to fit,
    and `run(task, reset=False)` goes on from where an earlier process stopped. The memory
    tools are offered if there is a budget, unless `tools` says otherwise.
    """
    if not isinstance(agent, smolagents.MultiStepAgent):
        raise InvalidError(f"attach takes a ToolCallingAgent or a CodeAgent, not {agent!r:.80}.")
    if hasattr(agent, "memcli_recorder"):
        raise InvalidError("This agent has a memory already. Attach one only once.")
    setup = set_up(memory, budget, policy)
    if setup.offers_tools(tools):
        _offer(agent, _AgentsTools(agent, setup))
    agent.memcli_recorder = Budgeter(agent, setup) if budget else AgentRecorder(agent, setup.memory)
    return setup.memory


class _AgentsTools(ScopedTools):
    """The memory tools of one agent, whose code may call them."""

    def __init__(self, agent: Any, setup: Setup) -> None:
        super().__init__(setup.memory, setup.budget, lambda: agent.memcli_recorder.reach())
        self._agent = agent

    def _store_note(self, note: ScratchpadStep) -> Step | None:
        recorder = self._agent.memcli_recorder
        if recorder.code:
            note = replace(note, extra=BY_MODEL | {WRITTEN_IN: recorder.code})
        with self._session.scopes.entering(recorder.scope):
            return super()._store_note(note)


def _offer(agent: Any, tools: MemoryTools) -> None:
    """Add the memory tools. The agent's own tool of the same name stands."""
    if getattr(agent, "executor_type", "local") != "local":
        raise InvalidError("Code that runs remotely cannot reach the memory. Pass tools=False.")
    for function, schema in zip(tools.functions(), tools.schemas(), strict=True):
        if function.__name__ not in agent.managed_agents:
            agent.tools.setdefault(function.__name__, _MemoryTool(function, schema["function"]))


class _MemoryTool(smolagents.Tool):  # type: ignore[misc]  # smolagents ships no types
    output_type = "string"
    skip_forward_signature_validation = True

    def __init__(self, function: Callable[..., str], schema: dict[str, Any]) -> None:
        super().__init__()
        self._function = function
        self.name, self.description = schema["name"], schema["description"]
        self.inputs = {
            name: spec | ({} if name in schema["parameters"]["required"] else {"nullable": True})
            for name, spec in schema["parameters"]["properties"].items()
        }

    def forward(self, *args: Any, **kwargs: Any) -> str:
        """smolagents calls an optional argument nullable, so a null stands for its default."""
        given = {k: v for k, v in kwargs.items() if v is not None}
        return self._function(*args, **given)
