"""What a run says of its requests and its context."""

from memcli.log.events import Mark, Request, numbered
from memcli.log.fold import LogState


def requests(run):
    return [entry for entry in run.entries if isinstance(entry, Request)]


def marks(run):
    return [(entry.name, entry.targets) for entry in run.entries if isinstance(entry, Mark)]


def totals(run):
    """The number of requests, and their input, cached and output tokens."""
    names = ("input_tokens", "cached_tokens", "output_tokens")
    return len(requests(run)), *(sum(getattr(r, n) or 0 for r in requests(run)) for n in names)


def story(run):
    return " ".join(getattr(e, "kind", None) or getattr(e, "name", "request") for e in run.entries)


def folded(run):
    return LogState(numbered(run.entries))


def context(run):
    """The texts of the steps that the agent has at the end."""
    state = folded(run)
    return [state.steps[number].text for number in sorted(state.in_context)]
