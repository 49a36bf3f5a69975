"""`attach`: recording a smolagents agent, and fitting its requests."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import smolagents  # type: ignore[import-untyped]
from smolagents.agents import populate_template  # type: ignore[import-untyped]
from smolagents.models import get_tool_json_schema  # type: ignore[import-untyped]

from memcli.context.policies import PolicySpec
from memcli.errors import InvalidError
from memcli.integrations.adapter import AgentRun, MemoryOrPath, PendingCall, Recorder, Setup, set_up
from memcli.integrations.smolagents.messages import (
    PLAN,
    StepBatch,
    StepMessages,
    ToolOutcome,
    batches_of,
    calls_of,
    is_plan,
    request_text,
    to_messages,
    tool_calls_in,
)
from memcli.integrations.tools import NAMES, MemoryTools, ScopedTools
from memcli.memory import Memory
from memcli.messages.read import MESSAGE_TOKENS, ModelReply
from memcli.session.fit import Conversation
from memcli.steps import (
    BY_MODEL,
    WRITTEN_IN,
    ActionStep,
    DelegationStep,
    ScratchpadStep,
    Step,
    batches,
)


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
        _add_tools(agent, _AgentTools(agent, setup))
    agent.memcli_recorder = AgentRecorder(agent, setup)
    return setup.memory


class AgentRecorder(Recorder):
    """Records an agent by wrapping its methods. Without a budget, it changes nothing that it does.

    With one, it also fits the requests for actions, plans, and the answer given at `max_steps`.
    """

    def __init__(self, agent: Any, setup: Setup) -> None:
        super().__init__(setup.memory, setup)
        self._agent = agent
        self.run = AgentRun(self, is_isolated=not self.session.is_named)
        self._earlier: list[StepBatch] = []
        self._outcomes: list[ToolOutcome] = []
        self._counted = self._recorded = None
        """The last of smolagents' steps whose tokens were recorded, and whose reply was."""
        self._resumes, self._concluding = True, False
        self.code: str | None = None
        """The identity of the block of code that is running."""
        _wrap(agent.memory, "reset", self._reset)
        _wrap(agent, "_run_stream", self._run)  # Tasks fire no callback.
        _wrap(agent, "_step_stream", self._step)
        _wrap(agent, "write_memory_to_messages", self._messages)
        if hasattr(agent, "execute_tool_call"):
            _wrap(agent, "execute_tool_call", self._execute)
        elif getattr(agent, "executor_type", None) == "local":
            _wrap(agent.python_executor, "send_tools", self._send_tools)
        for kind in smolagents.ActionStep, smolagents.PlanningStep:
            agent.step_callbacks.register(kind, self._on_step)
        if setup.budget:
            _wrap(agent, "_step_stream", self._keep_results)
            _wrap(agent, "provide_final_answer", self._conclude)
            _wrap(agent, "_generate_planning_step", self._plan)

    @cached_property
    def conversation(self) -> Conversation:
        """The stored conversation. If the agent is new, `_earlier` gets what the session held."""
        backlog, session = self.session.backlog, self.session
        logged: list[Step] = backlog.read(lambda: session.state().conversation(), [])
        stored = list(filter(_is_agents_step, logged))
        owned, last = {step.step_number for step in stored}, 0
        if len(self._agent.memory.steps) <= 1:
            earlier = (_canceled_if_running(step) for step in stored if step.kind != "system")
            self._earlier = batches(earlier) if self._resumes else []
            last = backlog.read(lambda: session.info().steps, 0)
        return Conversation(
            self.session,
            owns=lambda step: step.step_number in owned,
            may_resend=lambda number: number > last or number in owned,
        )

    def _history(self, *pending: Any) -> StepMessages:
        _ = self.conversation  # Its first use sets `_earlier`.
        own = batches_of([*self._agent.memory.steps, *pending], self._agent)
        return StepMessages([*self._earlier, *own], self._agent)

    def _follow(self, *pending: Any) -> None:
        history, system = self._history(*pending), self._agent.memory.system_prompt.system_prompt
        with self.run.requesting():
            self.conversation.follow(history.bodies, system=system, adapt=history.adapt)

    def _messages(self, write: Callable[..., Any], summary_mode: bool = False) -> Any:
        """Record a request, and return its messages: fitted, if there is a budget."""
        agent, history = self._agent, self._history()
        prompt, reserve = agent.memory.system_prompt, self._reserve(summary_mode)
        is_action = not (summary_mode or self._concluding)
        offered = getattr(agent, "tools_and_managed_agents", ()) if is_action else ()
        tools = map(get_tool_json_schema, offered)
        with self.run.requesting():
            sent = self.fit(history.bodies, prompt.system_prompt, tools, history.adapt, reserve)
        if sent is None:
            return write(summary_mode=summary_mode)
        bodies = [body or history.bodies[source or 0] for source, body in sent]
        # smolagents shows a planner no earlier plans.
        bodies = [body for body in bodies if not (summary_mode and is_plan(body))]
        return [*prompt.to_messages(summary_mode), *to_messages(bodies, agent)]

    def _reserve(self, is_planning: bool) -> int:
        """Return how many more tokens a plan's or a conclusion's prompts take than the system's."""
        if is_planning and self.setup.budget:
            group, names = "planning", ("update_plan_pre_messages", "update_plan_post_messages")
        elif self._concluding:
            group, names = "final_answer", ("pre_messages", "post_messages")
        else:
            return 0
        agent, count = self._agent, self.session.counter
        variables = {
            "task": agent.task,
            "tools": agent.tools,
            "managed_agents": agent.managed_agents,
            "remaining_steps": agent.max_steps - agent.step_number,
        }
        texts = (populate_template(agent.prompt_templates[group][n], variables) for n in names)
        needed = sum(MESSAGE_TOKENS + count(text) for text in texts)
        return max(needed - count(agent.memory.system_prompt.system_prompt), 0)

    def _reset(self, reset: Callable[[], None]) -> None:
        reset()
        self._earlier, self._resumes = [], False
        if self.session.is_named:
            self.session.backlog.write(self._hide_earlier_runs)
        else:  # Another agent may still have those steps, and a reset would hide them from it.
            self.conversation.start_afresh()

    def _hide_earlier_runs(self) -> None:
        if self.session.state("task").conversation():  # Notes for the first run are meant for it.
            self.memory.reset()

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
            for task in [step for step in self.conversation.steps() if step.kind == "task"][-1:]:
                self.session.update_task(task.handle, **news)

        self.session.backlog.write(write)

    def _step(self, stream: Callable[..., Any], step: Any) -> Iterator[Any]:
        step.memcli_outcomes = self._outcomes = []
        for event in stream(step):
            if isinstance(event, smolagents.ToolCall) and self._counted is not step:
                calls = calls_of(step, self._agent)
                self.code = (
                    self.session.backlog.read(partial(self.session.identity, calls[0]), None)
                    if step.code_action
                    else None
                )
                # Whether a call is final is known only at its end, and cannot be added later.
                may_end = any("final_answer" in f"{call.peer}{call.text}" for call in calls)
                self._record_reply(step, [] if may_end else [[*calls]])
            yield event

    def _on_step(self, step: Any) -> None:
        if self._recorded is not step:
            # As a reply, it is new even if a run before the last reset said the same.
            tasks = [s for s in self._agent.memory.steps if isinstance(s, smolagents.TaskStep)][-1:]
            self._record_reply(step, batches_of([*tasks, step], self._agent)[len(tasks) :])
        self._follow(step)

    def _record_reply(self, step: Any, reply_steps: list[StepBatch]) -> None:
        usage = step.token_usage if self._counted is not step else None
        counts = None
        if usage and usage.input_tokens:
            counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        history = StepMessages(reply_steps, self._agent)
        model = getattr(self._agent.model, "model_id", None)
        # A plan or a conclusion has another prompt than the one counted, so it calibrates nothing.
        is_action = isinstance(step, smolagents.ActionStep) and bool(step.model_input_messages)
        reply = ModelReply(history.bodies, model, counts, is_one_prompt=is_action)
        with self.run.requesting():
            self.conversation.record_reply(reply, history.adapt)
        self._counted, self._recorded = step, step if reply_steps else None

    def _execute(self, execute: Callable[..., Any], tool_name: str, arguments: Any) -> Any:
        call = ToolOutcome(tool_name, arguments)
        try:
            with self.run.entering():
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
        """Return a function that calls a managed agent from code, and records the request."""

        def delegate(task: str, **options: Any) -> Any:
            request = request_text({"task": task} | options)
            sent = PendingCall(self.memory)
            with self.run.entering():
                sent.store(DelegationStep(request, name, state="working"))
            with sent.recording_failure():
                answer = member(task, **options)
            sent.end(response=str(answer))
            return answer

        return delegate

    def _keep_results(self, stream: Callable[..., Any], step: Any) -> Iterator[Any]:
        """Put a batch's results back in its step, since smolagents drops them if one fails."""
        try:
            yield from stream(step)
        finally:
            if self._outcomes and step.tool_calls is None:
                step.tool_calls = tool_calls_in(step)
                results = (each.result for each in self._outcomes if each.result)
                step.observations = "\n".join(results) or None

    def _conclude(self, conclude: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._concluding = True
        try:
            return conclude(*args, **kwargs)
        finally:
            self._concluding = False

    def _plan(self, plan: Callable[..., Any], task: str, is_first_step: bool, step: int) -> Any:
        """Make a resumed run update its plan, since a first plan is made without the history."""
        is_resumed = any(batch[0].kind == "task" for batch in self._earlier)
        return plan(task, is_first_step and not is_resumed, step)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method of this one object with `wrapper`, whose first argument is that method."""
    setattr(owner, name, partial(wrapper, getattr(owner, name)))


def _is_agents_step(step: Step) -> bool:
    """Return whether a stored step belongs among the agent's own steps.

    A note does not, as it is sent anyway. Nor does a delegation without a call's id, which was made
    inside a call.
    """
    if isinstance(step, DelegationStep):
        return bool(step.call_id)
    return step.kind != "note" or PLAN.items() <= step.extras.items()


def _canceled_if_running(step: Step) -> Step:
    """Cancel a call that was running when its process stopped, since it will get no result."""
    is_running = isinstance(step, ActionStep | DelegationStep) and step.state == "working"
    return replace(step, state="canceled") if is_running else step  # type: ignore[call-arg]


def _observation(result: object) -> str:
    """Return a result as smolagents tells it to the model, which gets only the name of media."""
    names = {smolagents.AgentImage: "image.png", smolagents.AgentAudio: "audio.mp3"}
    name = names.get(type(result))
    return f"Stored '{name}' in memory." if name else str(result).strip()


def _add_tools(agent: Any, tools: MemoryTools) -> None:
    """Add the memory tools, except where the agent has its own tool of that name."""
    if getattr(agent, "executor_type", "local") != "local":
        raise InvalidError("Code that runs remotely cannot reach the memory. Pass tools=False.")
    for function, schema in zip(tools.functions(), tools.schemas(), strict=True):
        # smolagents itself answers a call of an unknown tool, so it needs none for the digest.
        if function.__name__ in NAMES and function.__name__ not in agent.managed_agents:
            agent.tools.setdefault(function.__name__, _MemoryTool(function, schema["function"]))


class _AgentTools(ScopedTools):
    """The memory tools of one agent, whose code may call them."""

    def __init__(self, agent: Any, setup: Setup) -> None:
        super().__init__(setup.memory, setup.budget, lambda: agent.memcli_recorder.run.reach())
        self._agent = agent

    def _store_note(self, note: ScratchpadStep) -> Step | None:
        recorder = self._agent.memcli_recorder
        if recorder.code:
            note = replace(note, extra=BY_MODEL | {WRITTEN_IN: recorder.code})
        with recorder.run.entering():
            return super()._store_note(note)


class _MemoryTool(smolagents.Tool):  # type: ignore[misc]  # smolagents ships no types
    """A memory tool in the form that smolagents takes."""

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
        """Run the tool. A null stands for the default, as optional arguments are nullable."""
        given = {k: v for k, v in kwargs.items() if v is not None}
        return self._function(*args, **given)
