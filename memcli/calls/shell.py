"""What a shell command does. Whatever is not known to only read is taken to write."""

from __future__ import annotations

import posixpath
import re
from functools import cached_property, lru_cache
from itertools import dropwhile, pairwise
from typing import Literal, NamedTuple

Access = Literal["read", "remote", "poll", "write"]
"""What a call may do.

`remote` reads what others may change, and `poll` asks after something that is expected to change.
"""

_LONGEST = 20_000
_TOKEN = re.compile(
    r"""(?:2>&1|2> ?/dev/null)(?![^\s;|&])|[12]?>>?|&&|\|\||[;|&<()\n]"""
    r"""|(?:[^\s;|&<>()'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+")++|\S""",
    re.DOTALL,
)
_QUOTED = re.compile(r"""\\.|'([^']*)'|"((?:[^"\\]|\\.)*+)\"""", re.DOTALL)
_PLAIN = re.compile(r"[\w./:,@%+=-]+")
_JOINS = {"&&", "||", ";", "|", "\n", "&", "(", ")"}
_REDIRECTS = {">", "1>", "2>", ">>", "1>>", "2>>"}
_OPAQUE = {*_REDIRECTS, "<", "&", "(", ")", "'", '"', "\\"}
_HERE_DOCUMENT = re.compile(r"""(<<-? ?['"]?(\w++).*+)\n(?s:.*?)(?:^\t*\2$|\Z)""", re.M)
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\\w|[\w.-]+\\\w")
_SHELL = re.compile(r"(?:.*/)?(?:ba|da|z|k|a)?sh")
_SCRIPT_FLAG = re.compile(r"-[a-z]*c[a-z]*")
_CHANGE_OF_FOLDER = re.compile(r"\A\s*cd [^\s;&]+ *(?:&&|;)\s*")
_CD = re.compile(r"cd [^-]")
_READS_EACH = re.compile(r"xargs(?: -[0r])* (?:[ef]?grep|cat|head|wc|ls)(?: .*)?")
_EXPANDS = re.compile(r"[$`]")
_SPECIAL_FILE = re.compile(r"(?<![\w.])/(?:proc|sys|dev(?!/null))/|\.log\b|/logs?/")
_ASKS_AFTER = re.compile(r"\b(?:sleep|wait|watch|(?<!git )status|gh (?:run|pr checks))\b")

# Each program, with the arguments that would make it write, or run something else.
_READERS = {
    r"cat|nl|head|tail|wc|ls|pwd|stat|cut|tr|echo|true|diff|cmp|jq|[ef]?grep|which|du|basename"
    r"|dirname|realpath|readlink|md5sum|sha\d+sum|od|tac|strings": r"(?!)",
    "rg": r"--pre|--hostname-bin",
    "sort|tree": r"-\w*[oR]|--(?:o|compress|random)",
    "uniq": r"[^-]",
    "find": r"-(?:exec|ok|delete|fprint|fls)",
}
_SED_PRINT = re.compile(r"(?:(?:\d+|\$|/[^/\\]*/)(?:,(?:\d+|\$|/[^/\\]*/))?p;? ?)+")
_GIT_READ = re.compile(
    r"git (?:--no-pager |-C \S+ )*(?:(?:status|diff|log|show|blame|grep|ls-files|ls-tree|rev-parse)"
    r"(?!.* (?:--output|-O|--open|--ext-diff))(?: .*)?|branch(?: (?:-[arv]+|--show-current))*)"
)
_REMOTE_READ = re.compile(
    r"(?:kubectl (?:get|describe|logs)|docker (?:ps|logs|images|inspect)|gh \w+ (?:view|list|diff)"
    r"|aws \S+ (?:describe|list)-\S+|date|ps|df|uptime|sleep)(?: .*)?"
)
_BY_THE_CLOCK = re.compile(r"-[acm](?:min|time)|-newer|--(?:since|until|relative|date)|.*%[ac]r")
_LINES = re.compile(r"sed -n (\d{1,9})(?:,(\d{1,9}|\$))?p|head(?: (?:-n ?|-)(\d{1,9}))?")


class FileView(NamedTuple):
    """A range of one file's lines, counted from 1. With no `last`, it runs to the end."""

    path: str
    first: int = 1
    last: int | None = None

    def covers(self, other: FileView) -> bool:
        ends_later = self.last is None or (other.last is not None and other.last <= self.last)
        return self.first <= other.first and ends_later


class Stage(NamedTuple):
    """One program in a command line: its unquoted words, and the files that take its output."""

    words: list[str]
    overwrites: list[str]
    appends: list[str]

    @property
    def first_line(self) -> int | None:
        """The line at which it starts printing, if it is `sed`."""
        lines = _LINES.match(" ".join(self.words))
        return int(lines[1]) if lines and lines[1] else None

    @property
    def prints_whole_file(self) -> bool:
        return " ".join(self.words[:-1]) in ("cat", "cat -n", "nl -ba")


class Command:
    """A command line, taken apart once. Each property is worked out when it is first read.

    `likely_stages` is a guess that works on any command. The others err towards "it may write".
    """

    def __init__(self, text: str) -> None:
        self._text = text.strip()
        # Spacing may matter in a here-document, so its tokens do not identify such a command.
        self._is_raw = len(self._text) > _LONGEST or "<<" in text

    @cached_property
    def likely_stages(self) -> list[Stage]:
        """The programs that it runs, as far as can be told. Here-documents are left out."""
        return [each for stage in self._stages for each in (stage, *_nested(stage.words))]

    @cached_property
    def key(self) -> tuple[str, ...]:
        """Its words, the same for commands that differ only in spacing and harmless quoting."""
        return (self._text,) if self._is_raw else tuple(map(_normalized, self._tokens))

    @cached_property
    def access(self) -> Access:
        if self._is_raw or not self._stages or any(map(_is_opaque, self._tokens)):
            return "write"
        accesses = {access_of(stage.words) for stage in self._after_cd}
        if "write" in accesses:
            return "write"
        return "poll" if "remote" in accesses or changes_by_itself(self._text) else "read"

    @property
    def view(self) -> FileView | None:
        """The lines of a file that it prints, if that is all it does."""
        if self.access != "read" or self._tokens.count("|") != len(self._after_cd) - 1:
            return None
        return _view(self._after_cd)

    @property
    def folder(self) -> str | None:
        """The folder that it first changes to, unless it may write."""
        if self.access == "write" or self._after_cd is self._stages:
            return None
        return self._stages[0].words[1]

    @property
    def background(self) -> bool:
        if self._is_raw:
            return bool(re.search(r"(?m) &$", self._text))
        return self.access == "write" and ("&" in self._tokens or "nohup" in self._tokens)

    @cached_property
    def _tokens(self) -> list[str]:
        return _TOKEN.findall(_HERE_DOCUMENT.sub(r"\1", self._text[:_LONGEST]))

    @cached_property
    def _stages(self) -> list[Stage]:
        stages = [Stage([], [], [])]
        for before, token in pairwise(["", *self._tokens]):
            last = stages[-1]
            if token in _JOINS:
                stages.append(Stage([], [], []))
            elif before in _REDIRECTS:
                (last.appends if ">>" in before else last.overwrites).append(_unquoted(token))
            elif token not in _REDIRECTS and not token.startswith("2>"):
                last.words.append(_unquoted(token))
        return [stage for stage in stages if any(stage)]

    @cached_property
    def _after_cd(self) -> list[Stage]:
        first, *rest = self._stages
        is_cd = rest and len(first.words) == 2 and _CD.match(" ".join(first.words))
        return rest if is_cd else self._stages


@lru_cache(maxsize=64)  # A call is parsed when it is checked, and again when it is recorded.
def parse(command: str) -> Command:
    return Command(command)


def simple_words(command: str) -> list[str] | None:
    """Return the unquoted words of a command that runs one program, and has no `$` or `>`."""
    tokens = _TOKEN.findall(command.strip()) if len(command) <= _LONGEST else []
    simple = tokens and not any(token in _JOINS or _is_opaque(token) for token in tokens)
    return list(map(_unquoted, tokens)) if simple else None


def normal_path(path: str, folder: str = "") -> str:
    """Return a path, as seen from a folder, in one spelling. One of Windows gets slashes."""
    path = _with_slashes(path)
    start = "" if is_absolute(path) else _with_slashes(folder)
    return posixpath.normpath(posixpath.join(start, path))


def is_absolute(path: str) -> bool:
    return _with_slashes(path).startswith("/") or path[1:3] in (":/", ":\\")


def _with_slashes(path: str) -> str:
    return path.replace("\\", "/") if _WINDOWS_PATH.match(path) else path


def access_of(words: list[str]) -> Access:
    """Judge one program by its name and arguments."""
    program, *args = words
    line = " ".join(words)
    if _REMOTE_READ.fullmatch(line):
        return "remote"
    if _READS_EACH.fullmatch(line):
        return "read"
    if program == "sed":
        printing = len(args) > 1 and args[0] == "-n" and _SED_PRINT.fullmatch(args[1])
        reads = bool(printing) and not any(arg.startswith("-") for arg in args[2:])
    else:
        reads = bool(_GIT_READ.fullmatch(line)) or any(
            re.fullmatch(names, program) and not any(re.match(unsafe, arg) for arg in args)
            for names, unsafe in _READERS.items()
        )
    if not reads:
        return "write"
    follows = program == "tail" and any(re.match(r"-\w*[fF]|--follow", arg) for arg in args)
    return "remote" if follows or any(map(_BY_THE_CLOCK.match, args)) else "read"


def abridged(command: str) -> str:
    """Return a command without its opening `cd`, and only up to the text of a here-document."""
    if document := _HERE_DOCUMENT.search(command):
        command = f"{command[: document.end(1)]} …"
    return _CHANGE_OF_FOLDER.sub("", command)


def changes_by_itself(text: str) -> bool:
    """Whether it names a log, or a file that the system makes up."""
    return bool(_SPECIAL_FILE.search(text))


def asks_after(command: str) -> bool:
    """Whether a short command looks like waiting for something, whatever else it does."""
    return len(command) < 300 and bool(_ASKS_AFTER.search(_QUOTED.sub("", command)))


def _nested(words: list[str]) -> list[Stage]:
    """Return the programs in the script of a `sh -c`, whatever starts that shell."""
    from_shell = dropwhile(lambda word: not _SHELL.fullmatch(word), words)
    scripts = (word for flag, word in pairwise(from_shell) if _SCRIPT_FLAG.fullmatch(flag))
    return next((Command(script).likely_stages for script in scripts), [])


def _view(stages: list[Stage]) -> FileView | None:
    *start, path = stages[0].words
    if len(stages) > 2 or re.search(r"^-|[*?\[{\\]", _with_slashes(path)):
        return None
    path, whole = normal_path(path), stages[0].prints_whole_file
    if len(stages) == 1 and whole:
        return FileView(path)
    lines = _LINES.fullmatch(" ".join(stages[1].words if whole else start))
    if not lines or (len(stages) == 2 and not whole):
        return None
    if lines[1]:
        return FileView(path, int(lines[1]), None if lines[2] == "$" else int(lines[2] or lines[1]))
    return FileView(path, 1, int(lines[3] or 10))


def _unquoted(token: str) -> str:
    return _QUOTED.sub(lambda found: found[0] if found[0][0] == "\\" else found[0][1:-1], token)


def _normalized(token: str) -> str:
    if _PLAIN.fullmatch(bare := _unquoted(token)):
        return bare
    return f"'{token[1:-1]}'" if re.fullmatch(r'"[^"\'$`\\]*"', token) else token


def _is_opaque(token: str) -> bool:
    """Whether it redirects, expands or leaves a quote open."""
    return token in _OPAQUE or bool(_EXPANDS.search(_QUOTED.sub(lambda q: q[2] or "", token)))
