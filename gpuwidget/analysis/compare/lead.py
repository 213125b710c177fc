"""The first lines of a comparison: the choice by time and cost, unless something else must decide or be said."""

from collections.abc import Sequence

import pandas as pd

from gpuwidget.analysis.compare.basis import Basis
from gpuwidget.analysis.compare.cautions import Wait
from gpuwidget.analysis.compare.paced_work import Pacing
from gpuwidget.analysis.compare.requirements import Check
from gpuwidget.analysis.compare.table import choices
from gpuwidget.analysis.compare.verdict import Lead, against, cheapest_of, decide, rival, spread_decides
from gpuwidget.analysis.naming import latency, listed, quoted
from gpuwidget.units import quantity

_NOTABLE = 0.1
"""Start-ups are mentioned if they differ by this fraction of the shortest run, and by a second or more."""
_ABOUT_AS_FAST = 1.05
_MOST_NAMED = 4


def lead(
    table: pd.DataFrame,
    basis: Basis,
    timings: pd.DataFrame,
    pace: Pacing,
    checks: Sequence[Check],
    wait: Wait | None,
    *,
    mixed: bool,
) -> Lead:
    """What to choose, or why that cannot be told. `mixed` means that some runs with one label are not alike."""
    latencies = _latencies(timings, pace.span) if pace.span else None
    if basis.undecided and not pace.paced and table["reason"].isna().sum() > 1:
        return Lead(basis.undecided).saying(*_shortfalls(checks), latencies)
    if mixed and not pace.paced and spread_decides(table):
        return Lead("Split these runs to rank them: some share a label, but do not look like repeats.")
    if "meets" in table:
        found = _by_requirements(table, checks, pace)
        return found.saying(latencies, None if pace.paced else _startups(table, basis))
    if pace.paced:
        return _mend_first(wait) if wait else _paced(table, pace, latencies)
    found = decide(table)
    if wait and found.choice and table["gpu_share"][found.choice] < table["gpu_share"][wait.label]:
        meanwhile = against(table, found.choice, wait.label)
        return _mend_first(wait).saying(
            f"{quoted([found.choice])} leads only as the program is now: {meanwhile}."
        )
    return _with_startup(found, table, basis).saying(latencies)


def _mend_first(wait: Wait) -> Lead:
    return Lead(
        f"Mend the program before you choose a device. {wait.sentence}",
        "That makes a smaller device look better than it is, so compare again afterwards.",
    )


def _latencies(timings: pd.DataFrame, span: str) -> str:
    p95 = timings["p95"].xs(span).sort_values(kind="stable")
    shown = p95 if len(p95) <= _MOST_NAMED else p95.iloc[[0, -1]]
    each = listed(f"{latency(seconds)} on {quoted([label])}" for label, seconds in shown.items())
    return f"The p95 of {span!r} is {each}{'' if len(shown) == len(p95) else ', with the others between'}."


def _paced(table: pd.DataFrame, pace: Pacing, latencies: str | None) -> Lead:
    """The lead for paced work. Only the user knows what latency is good enough, so nothing is chosen."""
    headline = "The pace of this work was set from outside, so it says nothing about speed."
    if not pace.span:
        rate = f"{quantity(table['speed'].max(), 'count')} {table['unit'].iloc[0]}"
        return Lead(
            f"Every run did about {rate} a second. That pace seems set from outside, and says nothing about speed.",
            "To compare latencies, mark each request with gw.span.",
        )
    how = f'To choose the cheapest that is quick enough, give require="{pace.span}.p95<=SECONDS" (--require).'
    return Lead(f"{headline} {latencies}").saying(_behind(pace), how)


def _behind(pace: Pacing) -> str | None:
    return f"{quoted(pace.behind)} did not keep up the others' pace." if pace.behind else None


def _by_requirements(table: pd.DataFrame, checks: Sequence[Check], pace: Pacing) -> Lead:
    """Choose the cheapest run that meets the requirements.

    A run that misses a limit within the noise passes a gate, but it is not advised.
    """
    wanted = listed(check.requirement.text for check in checks) or "the requirements"
    doubtful = [check.label for check in checks if check.result == "within noise"]
    options = choices(table)
    options = options[options["meets"] & ~options.index.isin([*doubtful, *pace.behind])]
    asides = [*_shortfalls(checks), _behind(pace)]
    if options.empty:
        which = "No run on offer" if not table["offered"].all() else "No run"
        return Lead(f"{which} {'clearly ' * bool(table['meets'].any())}meets {wanted}.").saying(*asides)
    if len(options) == 1:
        pick, role = options.index[0], "only"
    elif options["cost"].count() < 2:
        return Lead(f"{quoted(options.index)} meet {wanted}, but which costs least is unknown.").saying(
            *asides
        )
    else:
        pick, role = options["cost"].idxmin() if pace.paced else cheapest_of(table, options), "cheapest"
    clearly = "clearly " * bool(doubtful)
    headline = f"Choose {quoted([pick])}, the {role} run that {clearly}meets {wanted}"
    if table["slowdown"].count() > 1:
        headline += f": {against(table, pick, rival(table, pick))}"
    passed = "No run misses a requirement." if table["meets"].all() else None
    return Lead(f"{headline}.", choice=str(pick)).saying(passed, *asides)


def _shortfalls(checks: Sequence[Check]) -> list[str]:
    """A sentence for each requirement that some label is outside of, with the values."""
    endings = {"missed": "is missed by {}", "within noise": "is missed only within the noise by {}"}
    return [
        f"The limit {requirement.text} {ending.format(listed(values, _MOST_NAMED))}."
        for requirement in dict.fromkeys(check.requirement for check in checks)
        for result, ending in endings.items()
        if (
            values := [
                f"{quoted([check.label])} ({check.shown})"
                for check in checks
                if (check.requirement, check.result) == (requirement, result)
            ]
        )
    ]


def _startups(table: pd.DataFrame, basis: Basis) -> str | None:
    """Say what the ranking leaves out at the ends of the runs, if that differs by enough to be missed."""
    ranked = table[table["slowdown"].notna()]
    if not (basis.by_speed or basis.idle):
        return None
    times, what = ranked["startup"], "Start-up"
    if (ranked["wind_down"].max() - ranked["wind_down"].min()) > max(1, _NOTABLE * ranked["duration"].min()):
        times, what = times + ranked["wind_down"], "The time before and after the work"
    if not times.max() - times.min() > max(1, _NOTABLE * ranked["duration"].min()):
        return None
    ends = (
        f"{quantity(times[str(label)], 's')} for {quoted([label])}"
        for label in (times.idxmax(), times.idxmin())
    )
    return f"{what} is not ranked: it took {listed(ends)}."


def _with_startup(found: Lead, table: pd.DataFrame, basis: Basis) -> Lead:
    """Add the start-ups to a choice that leaves them out, and give both answers if they would change it."""
    if not (startups := _startups(table, basis)):
        return found
    whole = decide(_by_whole_duration(table)).choice if basis.equal_work else None
    if whole is None or found.choice is None:
        return found.saying(startups)
    other = found.choice if whole != found.choice else rival(table, whole)
    pair = table.loc[[whole, other]]
    durations = " against ".join(quantity(seconds, "s") for seconds in pair["duration"])
    if pair["hardware"].nunique() == 1:
        if (
            pair["slowdown"].max() <= _ABOUT_AS_FAST * pair["slowdown"].min()
            and table["slowdown"].count() == 2
        ):
            alike = f"{quoted(table.index.intersection(pair.index))} work about equally fast"
            return Lead(f"{alike}, but {quoted([whole])} finished sooner: {durations}.", startups, whole)
        sooner = f"With that, {quoted([whole])} finished sooner: {durations}."
        return found.saying(startups, sooner if whole != found.choice else None)
    if whole == found.choice:
        return found.saying(startups)
    # A cold cache slows one start. Only a difference that every repeat shows is known to be the hardware's.
    every_time = pair["runs"].min() > 1 and pair["startup_max"].min() < pair["startup_min"].max()
    cause = (
        "Every repeat shows that, so" if every_time else "If that is the hardware and not a cold cache, then"
    )
    headline = found.headline.replace("Choose", "For a long run, choose", 1)
    return Lead(headline, "", found.choice).saying(
        startups, f"{cause} for a run of this length take {quoted([whole])}: {durations}."
    )


def _by_whole_duration(table: pd.DataFrame) -> pd.DataFrame:
    """The table as it would be if the runs were ranked from their start to their end."""
    seconds = table["duration"].where(table["slowdown"].notna())
    spread = (table["duration_max"] - table["duration_min"]) / seconds
    cost = table["cost"] / table["slowdown"] * seconds
    return table.assign(slowdown=seconds, cost=cost, spread=spread, scatter=spread / 2, unsteadiness=0.0)
