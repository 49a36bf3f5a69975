"""Every tuned number that decides what a digest keeps. docs/policies.md says how they were set.

A score is a value per token, so that all kinds of text compare. Ages are counted in calls.
"""

from dataclasses import dataclass


@dataclass
class Tuning:
    """The weights of the digest's scores, and its shares of the budget."""

    fill: float = 0.8
    """The share of its free room that a compaction fills. The rest is for the steps to come."""
    conversation_share: float = 0.1
    """The share of the free room that keeps the newest messages whole, back to the last call."""
    essentials_share: float = 0.9
    """The most of a digest that the user's words and the actions take before all else."""
    long_messages_share: float = 0.5
    """How much of a digest may be full for the middles of long messages still to come first."""
    narrative_share: float = 0.24
    """The share of the budget that goes to the narrative before names and lines."""
    min_score: float = 0.05
    """Candidates below this score get only the room that the newest steps leave."""

    # The narrative, which says what happened. Each weight scores the start of a new text.
    instruction_weight: float = 30
    message_weight: float = 4
    """For the agent's own words, and for the output of a failed call."""
    report_weight: float = 3
    """For another agent's words, and for a plan."""
    edit_weight: float = 2
    """For a change to a file, and for the outcome of a call."""
    filler_factor: float = 0.25
    """The factor for announcements, listings and a harness's notices."""
    narrative_half_age: float = 60
    """The age at which the narrative scores half."""
    half_offset: float = 800
    """How many characters into a text its sentences score half. For code, a quarter of this."""

    # The names and lines that the next calls may need.
    use_half_age: float = 7
    """The age at which a use or a sighting counts half."""
    name_weight: float = 70
    sightings_power: float = 0.7
    """The exponent of how often and how recently results have shown a name."""
    result_size_penalty: float = 0.15
    """A sighting is divided by the number of names in its result, to this power."""
    min_sighting: float = 0.03
    """A sighting that counts less is ignored, unless the name has been used."""
    use_bonus: float = 10
    """What each recent use of a name in a call's arguments adds to its factor."""
    file_name_factor: float = 3.3
    guessable_name_factor: float = 0.1
    line_weight: float = 1.1
    line_age_power: float = 0.5
    file_in_use_factor: float = 8
    top_of_file_factor: float = 2.8
    """The factor for a file's imports and constants."""
    requote_power: float = 1.5
    """The exponent of how often this agent has quoted lines that it saw long before."""


TUNING = Tuning()
