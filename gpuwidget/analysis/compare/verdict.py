"""Chooses among the rows of a comparison's table by time and cost, and puts the reason into words."""

from typing import Any, NamedTuple

import pandas as pd

from gpuwidget.analysis.compare.noise import RESOLUTION, difference, more_runs, noise
from gpuwidget.analysis.compare.table import choices
from gpuwidget.analysis.naming import quoted, share_in_words
from gpuwidget.units import quantity

_NEARLY_AS_CHEAP = 1.1


class Lead(NamedTuple):
    """The top of a comparison."""

    headline: str
    aside: str = ""
    """What else to know before choosing."""
    choice: str | None = None
    """The label that is advised, if one is."""
    sbatch: str | None = None
    """The line that asks for it."""

    @property
    def lines(self) -> list[str]:
        """The headline, the aside and the #SBATCH line, without any that is empty."""
        return [line for line in (self.headline, self.aside, self.sbatch) if line]

    def saying(self, *sentences: str | None) -> "Lead":
        """The same lead with more sentences in its aside."""
        return self._replace(aside=" ".join(filter(None, [self.aside, *sentences])))


def spread_decides(table: pd.DataFrame) -> bool:
    """Whether the answer would rest on the spread of repeats: the runs are all repeats, tied, or too noisy."""
    options = choices(table).dropna(subset="cost")
    return len(table) == 1 or (len(options) > 1 and len(_best(options, "cost")) > 1)


def decide(table: pd.DataFrame) -> Lead:
    """Choose a row, or say why none can be chosen. A row whose cost is unknown is passed over."""
    options = choices(table)
    if options.empty:
        return Lead("No run can be ranked.", "Run them to their end, and compare again.")
    if len(table) == 1:
        label, only = table.index[0], table.iloc[0]
        return Lead(
            f"All {only['runs'] + only['left_out']} runs are repeats of {quoted([label])}, and took "
            f"{quantity(only['duration_min'], 's')} to {quantity(only['duration_max'], 's')}.",
            "Give them different labels to rank them.",
        )
    if len(options) == 1:
        return _only_one(table, options.index[0])
    priced = options.dropna(subset="cost")
    if len(priced) < 2:
        return _by_time_alone(table, _best(options, "slowdown"))
    return _idle_gpus_decide(priced) or _by_time_and_cost(table, priced)


def cheapest_of(table: pd.DataFrame, options: pd.DataFrame) -> Any:
    """The cheapest of some rows. Of those that tie in cost it is the fastest; without costs, it is None."""
    if (priced := options.dropna(subset="cost")).empty:
        return None
    return table.loc[_best(priced, "cost"), "slowdown"].idxmin()


def _by_time_and_cost(table: pd.DataFrame, options: pd.DataFrame) -> Lead:
    quick, cheap = _best(options, "slowdown"), _best(options, "cost")
    both = [label for label in cheap if label in quick]
    # Among the rows that tie in cost, time decides, and the other way round.
    cheapest = both[0] if both else cheapest_of(table, options)
    fastest = options.loc[quick, "cost"].idxmin()
    if doubt := _doubt(table, cheapest, cheap, both):
        return Lead(doubt, "" if len(quick) > 1 else _is_fastest(table, fastest))
    if len(both) > 1:
        lines = f"Nothing separates {quoted(both)} in time or cost.", _why_tied(table, both)
        return Lead(*lines, choice=str(cheapest) if table.loc[both, "hardware"].nunique() == 1 else None)
    pick = _nearly_as_cheap(options, cheapest)
    other = rival(table, pick, next((one for one in (fastest, cheapest) if one != pick), None))
    # A row without a price can still be the one to take for time.
    quickest = _best(choices(table), "slowdown")
    for_time = next((one for one in (pick, fastest) if one in quickest), quickest[0])
    asides = [
        f"If {what} matters most, take {quoted([label])}."
        for what, label in (("time", for_time), ("cost", cheapest))
        if label != pick
    ]
    alone = "No other run is clearly faster or cheaper." if len(options) == len(choices(table)) > 2 else ""
    return Lead(
        f"Choose {quoted([pick])}: {against(table, pick, other)}.", " ".join(asides) or alone, str(pick)
    )


def _nearly_as_cheap(options: pd.DataFrame, cheapest: Any) -> Any:
    """The fastest of those that cost about the least, if it gains more in time than it adds in cost."""
    relative = options[["slowdown", "cost"]] / options.loc[cheapest, ["slowdown", "cost"]].astype(float)
    worth = (relative["cost"] <= _NEARLY_AS_CHEAP) & (relative["slowdown"] * _NEARLY_AS_CHEAP <= 1)
    clear = [
        label for label in options.index[worth] if difference(options, "slowdown", label, cheapest) == "clear"
    ]
    return options.loc[clear, "slowdown"].idxmin() if clear else cheapest


def _best(options: pd.DataFrame, column: str) -> list[Any]:
    """The label with the lowest value in a column, followed by all those that it does not clearly beat."""
    order = options[column].sort_values(kind="stable").index
    return [label for label in order if difference(options, column, order[0], label) != "clear"]


def rival(table: pd.DataFrame, label: Any, fallback: Any = None) -> Any:
    """What to measure a label against: the baseline, or for the baseline itself the next best."""
    baseline = table["slowdown"].first_valid_index()
    if label != baseline:
        return baseline
    return table["slowdown"].drop(label).idxmin() if fallback is None else fallback


def _only_one(table: pd.DataFrame, label: Any) -> Lead:
    if table["slowdown"].count() > 1:
        reason = against(table, label, rival(table, label))
        return Lead(f"Choose {quoted([label])}, the only one on offer here: {reason}.", choice=str(label))
    if (table["too_small"] | (table.index == label)).all():
        return Lead(f"Choose {quoted([label])}: it is the only one that fits.", choice=str(label))
    return Lead(f"Only {quoted([label])} can be ranked.", "Run another to its end, and compare again.")


def _by_time_alone(table: pd.DataFrame, quick: list[Any]) -> Lead:
    options = choices(table)
    unknown = quoted(options.index[options["cost"].isna()])
    cost = (
        f"Cost is unknown, because the share of a GPU is unknown for {unknown}: "
        "give rates=, or profile= when loading."
    )
    if options["rate"].notna().any():  # A warning names the run that has no price.
        cost = "Which costs less cannot be told."
    if len(quick) == 1:
        return Lead(_is_fastest(table, quick[0]), cost)
    noisy = [label for label in quick if difference(table, "slowdown", quick[0], label) == "noisy"]
    tie = f"Nothing separates {quoted(quick)} in time."
    return Lead(_too_noisy(table, "slowdown", quick[0], noisy[0]) if noisy else tie, cost)


def _is_fastest(table: pd.DataFrame, label: Any) -> str:
    other = rival(table, label)
    slowdown = table["slowdown"][label] / table["slowdown"][other]
    return f"{quoted([label])} is the fastest: against {quoted([other])} it is {_pace(slowdown)}."


def _doubt(table: pd.DataFrame, pick: Any, cheap: list[Any], both: list[Any]) -> str | None:
    """Say so if noise hides whether another label is cheaper than `pick`, or faster at the same cost."""
    for column, others in (("cost", cheap), ("slowdown", both)):
        for other in others:
            if difference(table, column, pick, other) == "noisy":
                return _too_noisy(table, column, *table[column][[pick, other]].sort_values().index)
    return None


def _too_noisy(table: pd.DataFrame, column: str, better: Any, worse: Any) -> str:
    count, labels = more_runs(table, column, better, worse)
    claim = "costs less" if column == "cost" else "is faster"
    return (
        f"The repeats are too noisy to tell whether {quoted([better])} {claim} than {quoted([worse])}. "
        f"About {count} more run{'s' * (count > 1)} of {'each' if len(labels) > 1 else quoted(labels)} would settle it."
    )


def _why_tied(table: pd.DataFrame, labels: list[Any]) -> str:
    if table.loc[labels, "runs"].max() > 1:
        return "It is a tie: the difference is within the spread of the repeats."
    if noise(table, labels[:2]) > RESOLUTION:
        return "It is a tie: the difference is less than the speed varied within the runs."
    return "It is a tie: they are under 1 % apart."


def against(table: pd.DataFrame, label: Any, other: Any) -> str:
    """Set one label against another, as in "against “full” it is 30 % slower on half a GPU and costs 35 % less"."""
    row, base = table.loc[label], table.loc[other]
    same = row["gpu_share"] == base["gpu_share"]
    time = difference(table, "slowdown", label, other)
    pace = _pace(row["slowdown"] / base["slowdown"])
    text = {"clear": f"is {pace}", "tie": "is as fast", "noisy": f"seems {pace} (too noisy to tell)"}[time]
    if pd.notna(row["gpu_share"]) and not same:
        text += f" on {share_in_words(row['gpu_share'])}"
    if pd.notna(row["cost"]) and base["cost"] > 0 and (not same or pd.notna(row["rate"])):
        ratio = row["cost"] / base["cost"]
        change = f"{100 * abs(ratio - 1):.0f} % {'less' if ratio < 1 else 'more'}"
        change = f"{ratio:.1f} times as much" if ratio >= 2 else change
        costs = {"clear": f"costs {change}", "tie": "costs the same", "noisy": f"may cost {change}"}
        text += f" and {costs[difference(table, 'cost', label, other)]}"
    return f"against {quoted([other])} it {text}"


def _pace(slowdown: float) -> str:
    if slowdown >= 2:
        return f"{slowdown:.1f} times as slow"
    if slowdown > 1:
        return f"{100 * (slowdown - 1):.0f} % slower"
    return (
        f"{1 / slowdown:.1f} times as fast" if slowdown <= 0.5 else f"{100 * (1 / slowdown - 1):.0f} % faster"
    )


def _idle_gpus_decide(options: pd.DataFrame) -> Lead | None:
    """Choose nothing if leaving out idle GPUs would change which run is cheapest.

    In a log of a whole node, an idle GPU may be somebody else's or one that the run wasted, and nothing says which.
    """
    idle = options["idle_share"].where(options["idle_share"] < options["gpu_share"], 0)
    in_use = options.assign(cost=options["cost"] * (1 - idle / options["gpu_share"]).fillna(1))
    counting, without = _best(options, "cost"), _best(in_use, "cost")
    if set(counting) & set(without):
        return None
    return Lead(
        f"Idle GPUs decide the cost: with them {quoted(counting[:1])} is the cheapest, "
        f"and without them {quoted(without[:1])}.",
        "If they were yours, ask for fewer; if not, leave them out with devices= (--devices).",
    )
