"""What a reader must know about an estimate, in words."""

from collections.abc import Iterator

import numpy as np

from iswerm.evaluation.analysis import Analysis
from iswerm.evaluation.normal import FEW_EVENTS, FEWEST_ROWS
from iswerm.evaluation.options import TEXTBOOK
from iswerm.evaluation.scoring import EVERY_ACTION
from iswerm.evaluation.tally import ONE, WEIGHT
from iswerm.log.core import AnyLog
from iswerm.results.base import Note
from iswerm.results.estimate import Source, listed

FEW_ROWS = 30
DOMINANT_SHARE = 0.25
ASK_FOR_RANGE = "Declare `reward_range` if the rewards have known limits."


def source_of(log: AnyLog) -> Source:
    return Source(len(log), log.actions, log.features, log.is_cost, log.reading, log.notes)


def method_notes(analysis: Analysis) -> Iterator[Note]:
    """Notes that hold for every policy."""
    estimator = analysis.options.estimator
    if estimator == "dm":
        yield Note(
            "no_valid_interval",
            "The direct method trusts its reward model and has no valid interval, on adaptive "
            "logs or others. This one is stretched to hold the doubly robust interval as well.",
        )
    elif estimator in TEXTBOOK:
        yield Note(
            "fixed_logger_only",
            f"The {estimator} interval assumes a logger that never changed. It is not valid on "
            "adaptive logs, where it can miss half the time; the default estimator is.",
        )
    least, most = analysis.scale.seen
    if least == most and analysis.log.bounds is None:
        yield Note(
            "constant_rewards",
            f"Every reward is the same, so nothing shows how far others may lie. {ASK_FOR_RANGE}",
        )
    elif least == most:
        low, high = sorted(-end if analysis.log.is_cost else end for end in analysis.scale.ends)
        yield Note(
            "constant_rewards",
            f"Every reward is the same. The interval takes others to lie from {low + 0.0:g} to "
            f"{high + 0.0:g}; declare `reward_range` if they need not.",
        )
    if analysis.row.cluster is not None:
        yield Note("clustered", "The interval allows for rows that come from the same user.")


def policy_notes(analysis: Analysis, index: int) -> list[list[Note]]:
    """For each group, the notes on one target."""
    own, sums = analysis.fits[index], analysis.tally.sums[index]
    target = analysis.scoring.targets[index]
    total = sums.first[WEIGHT].sum(axis=0)
    means = total / sums.first[ONE].sum(axis=0).clip(1e-300)
    effective, events = analysis.effective_rows(index), own.events
    is_whole = len(total) == 1 and target is not EVERY_ACTION
    unbounded = analysis.log.bounds is None
    shared = list(_whole_log_notes(analysis, index, total[0])) if is_whole else []

    def of_group(group: int) -> Iterator[Note]:
        if total[group] == 0:
            yield Note(
                "no_data",
                "No row took an action that this policy takes, so its value cannot be estimated. "
                "Let the logger try those actions.",
            )
            return
        yield from shared
        if effective[group] < FEW_ROWS:
            open_ended = unbounded and effective[group] < FEWEST_ROWS
            yield Note(
                "few_effective_rows",
                f"The estimate rests on about {effective[group]:.3g} effective rows"
                + (f", too few for a finite interval. {ASK_FOR_RANGE}" if open_ended else "."),
            )
        elif unbounded and events[group] < FEW_EVENTS and np.ptp(analysis.scale.seen) > 0:
            yield Note(
                "heavy_tail",
                "The estimate hangs on a few large rewards, and larger ones may not have come "
                f"up yet, so the interval is wide and still unsure. {ASK_FOR_RANGE}",
            )
        if own.hole[group] > 0.001 or own.shortfall[group] > 0.1:
            yield Note(
                "low_mean_weight",
                f"The importance weights average {means[group]:.3g}, not 1: the logger seldom or "
                "never made some of this policy's choices. The interval is widened for them.",
            )
        if analysis.weights[index][1][group]:
            yield Note(
                "drift",
                "The policy's value changes over the log. All rows count equally, so this is its "
                "average over them, and a poor guide to the future.",
            )

    return [list(of_group(group)) for group in range(len(total))]


def _whole_log_notes(analysis: Analysis, index: int, total_weight: float) -> Iterator[Note]:
    tally, target = analysis.tally, analysis.scoring.targets[index]
    if (untried := analysis.untried(index)[0]) > 0:
        codes = np.flatnonzero((tally.taken == 0) & (tally.mass[index] > 0))
        yield Note(
            "untried_actions",
            f"{100 * untried:.3g}% of the policy's probability is on actions without data: "
            f"{listed(analysis.log.actions[code] for code in codes)}.",
        )
    share = tally.heaviest[index] / max(total_weight, 1e-300)
    if share > DOMINANT_SHARE and tally.events == (1, 1) and not target.is_logger:
        yield Note(
            "dominant_row",
            f"One row dominates: its weight of {tally.heaviest[index]:,.6g} is {share:.0%} of all "
            "weight. A floor under the logger's probabilities prevents this.",
        )
    if analysis.row.available is not None and target.name.startswith("always:"):
        yield Note(
            "not_always_offered",
            "Where a constant action was not offered, the policy picks uniformly from what was.",
        )


def clip_notes(analysis: Analysis, index: int) -> Iterator[Note]:
    if analysis.options.clip is not None and not analysis.scoring.targets[index].is_logger:
        count = int(analysis.tally.clipped[index])
        yield Note(
            "clipped",
            f"{count:,} row{' was' if count == 1 else 's were'} clipped to a propensity of "
            f"{analysis.options.clip:g}" + (", which biases the estimate." if count else "."),
        )
