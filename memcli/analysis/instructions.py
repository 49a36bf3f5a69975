"""Which of the user's sentences may still bind the agent, and which it has finished with.

Many rules have no word that marks them. So a sentence stands unless something shows that it is
finished: it asked, reported or pasted something, or the work that followed dealt with it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from memcli.calls.effects import ParsedCall
from memcli.steps import ActionStep, Step
from memcli.text.sentences import keywords, sentences, telling_words

RULE = re.compile(
    r"(?i)(?:^\W*|[,;:] |\b(?:but|so|please) )(?:avoid|only|prefer|keep(?! going)|leave|stick"
    r"|remember|whenever|make sure)\b"
    r"|(?:^\W*|[,;:] |\b(?:and|but|so|please|just|also|we|you) )(?:never|always|don.?t|do not)\b"
    r"|\b(?:from (?:now|here) on|going forward|in future|every time"
    r"|(?:must|should) (?:not|never|always))\b"
)
_WISH = re.compile(
    r"(?i)\b(?:should|must|needs? to|ha(?:s|ve) to|I(?:.d| would)? (?:like|want|prefer)"
    r"|(?<!how )(?:can|could) we)\b"
)
_GO_AHEAD = re.compile(r"(?i)(?:ok\w*\W+)?(?:continue|carry on|go on|keep going|try again)\b")
_POLITE = re.compile(r"(?i)(?:can|could|would) you\b")
_REPORT = re.compile(
    r"(?i)\b(?:was|were|did|didn.t|had|got|happened|failed|failing|seems?)\b|\bI (?:\w+ )?\w+ed\b"
    r"|^(?:and )?then\b.*\wed\b"
)
_PASTED = re.compile(r"^\W*(?:\w+ )?(?:error|fatal|warning)\b.{0,20}:|\.\w+:\d+|[{};]$|^\s*[$>] ")
_REFERS_BACK = re.compile(
    r"(?i)\W*(?:(?:while|without|one of) )?(?:this|that|these|those|it|they|however)\b"
    r"(?! (?:repo|project|codebase|team))"
)
_DETAIL = re.compile(r"`|:\W*$|^[|#]|^[-*] .*[^.]$")
_FULL_STOP = re.compile(r"[^.][.!]$")
_ECHOED_SHARE = 0.6
_SHORTEST_QUOTE = 25
_QUOTED_REPLIES = 5
_ENOUGH_ECHOES = 6


@dataclass
class UserTurn:
    """A message of the user's, and what the agent did before the next one."""

    step: Step
    before: str
    """The last few replies before it, which it may quote."""
    work: list[Step] = field(default_factory=list)
    is_last: bool = True

    def standing(self) -> Iterator[str]:
        """Yield the sentences that may still bind the agent."""
        stands = True
        for place, sentence in enumerate(sentences(self.step.text)):
            if stands := self._stands(sentence, explains_finished=bool(place) and not stands):
                yield sentence

    def _stands(self, sentence: str, explains_finished: bool) -> bool:
        if self._is_under_way:
            return True
        if _PASTED.search(sentence.lower()) or self._is_quoted(sentence):
            return False
        if RULE.search(sentence) or (_WISH.search(sentence) and self._was_only_discussed):
            return True
        if _GO_AHEAD.match(sentence) or (sentence.endswith("?") and not _POLITE.match(sentence)):
            return False
        if _REPORT.search(sentence.rpartition(" so ")[2]):  # What follows "so" is its point.
            return False
        if self._is_done_plan and _DETAIL.search(sentence):
            return False
        if self._has_output and not _FULL_STOP.search(sentence):
            return False
        if explains_finished and _REFERS_BACK.match(sentence):
            return False
        return not self._dealt_with(sentence)

    def _is_quoted(self, sentence: str) -> bool:
        return len(letters := _letters(sentence)) > _SHORTEST_QUOTE and letters in self._reply

    @cached_property
    def _reply(self) -> str:
        return _letters(self.before)

    @cached_property
    def _is_done_plan(self) -> bool:
        """Whether it is a document with headings, which the agent then worked from."""
        return "\n## " in self.step.text and not self._was_only_discussed

    @cached_property
    def _has_output(self) -> bool:
        """Whether a program's output is pasted in it. Only whole sentences are then the user's."""
        return any(map(_PASTED.search, sentences(self.step.text.lower())))

    @cached_property
    def _is_under_way(self) -> bool:
        return self.is_last and not (self.work and self.work[-1].kind == "message")

    @cached_property
    def _was_only_discussed(self) -> bool:
        calls = (step for step in self.work if isinstance(step, ActionStep))
        return not any(ParsedCall(call).certain.access == "write" for call in calls)

    @cached_property
    def _echoes(self) -> set[str]:
        """The words of the agent's own replies and calls."""
        return telling_words(" ".join(text for step in self.work for text in step.parts[:2]))

    def _dealt_with(self, sentence: str) -> bool:
        """Whether the work took up a sentence's words. To agree to a rule is not to finish it."""
        if "?" not in self.step.text and not any(step.id for step in self.work):
            return False
        if sentence.endswith(":") or sentence.startswith("#") or sentence.istitle():
            return True  # A heading or a label.
        words = keywords(sentence)
        echoed = len(words & self._echoes)
        return echoed >= _ENOUGH_ECHOES or echoed >= _ECHOED_SHARE * len(words)


def user_turns(steps: Iterable[Step]) -> list[UserTurn]:
    """The user's messages among some steps, each with the work that followed it."""
    found: list[UserTurn] = []
    for step in steps:
        if step.kind == "task":
            if found:
                found[-1].is_last = False
            replies = (reply for each in found[-_QUOTED_REPLIES:] for reply in each.work[-1:])
            found.append(UserTurn(step, "".join(reply.text for reply in replies)))
        elif found and (step.id or (step.kind == "message" and not step.who)):
            found[-1].work.append(step)
    return found


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))
