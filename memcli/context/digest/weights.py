"""Every tuned number that decides what a digest keeps. docs/policies.md says how they were set.

A worth is for each token, so worths compare across all kinds of text. Ages are counted in calls.
"""

from dataclasses import dataclass


@dataclass
class Tuning:
    fill: float = 0.8
    """The share of its free room that a compaction fills. The rest is for the steps to come."""
    story_share: float = 0.24
    """The share of the budget in which the story comes before all else."""
    floor: float = 0.05
    """Below this worth, the newest steps are made whole first."""

    # The story: the worth at the start of a text that is new.
    instruction: float = 30
    words: float = 4
    """The agent's own, and a failure's."""
    report: float = 3
    """Another agent's, or a plan."""
    deed: float = 2
    """A change to a file, or what a call came to."""
    filler: float = 0.25
    """The share that is left to announcements, listings and a harness's notices."""
    story_span: float = 60
    """The age at which the story is worth half."""
    prose_reach: float = 800
    """How many characters into a text its sentences are worth half. For code, a quarter of it."""

    # What the next calls may need.
    need_span: float = 7
    """The age at which a sign of use counts half."""
    name: float = 70
    name_fading: float = 0.7
    """The power of how often and lately results have shown a name."""
    crowding: float = 0.15
    """A sighting counts less by this power of the number of names in its result."""
    faint: float = 0.03
    """A sighting that counts less is ignored, unless the name has been used."""
    used: float = 10
    """What each recent use in a call's arguments adds."""
    file_name: float = 3.3
    plain_name: float = 0.1
    lines: float = 1.1
    line_fading: float = 0.5
    """The power of their age."""
    file_in_use: float = 8
    top_of_file: float = 2.8
    """For imports and constants."""
    habit: float = 1.5
    """The power of how often this agent has quoted lines from long before."""


TUNING = Tuning()
