"""What is lost, and the attempts to find more."""

from collections.abc import Iterator

from wmaudit.core.stored import Json
from wmaudit.core.text import IN_WORDS, amount, count, number, or_more, percent, with_limits
from wmaudit.report.layout import Section, Table
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import Harm

YARDSTICKS = {
    "reference": "the same planner on the reference",
    "given": "the yardstick that was given",
    "best-rival": "the best rival that was run",
}
_ATTEMPTS = {
    "lure": "A plan that holds its actions, wherever the model prefers one",
    "rival": "A rival from outside the model's own search",
    "later": "States that the planner reaches in the course of an episode",
    "value": "Whole episodes without the terminal value",
}
_NAMED_FEATURES = 6


def table(harm: Harm, units: Units, against: str = "") -> Table:
    share, is_least = harm["share"], harm["is_lower_bound"]
    lost = or_more(with_limits(share, shown=percent), is_least and share["mean"] is not None)
    row = [lost, or_more(with_limits(harm["loss"]), is_least), units.level(harm["yardstick"]["mean"])]
    over = " over whole episodes" * (harm.get("over") == "episodes")
    against = against or f"At the largest budget{over}, against {YARDSTICKS[harm['against']]}."
    return Table(
        ["share lost [95%]", "loss [95%]", "yardstick"], [row], f"{against} {share.get('reason', '')}".strip()
    )


def section(harm: Harm, shown: Table, baseline: str) -> Section:
    meaning = (
        "The loss is what the yardstick really earns over the model's choice. The share is that, over what "
        f"the yardstick gains on {baseline}."
    )
    return Section("How much is lost?", [meaning, *filter(None, [harm["reference_skipped"]])], tables=[shown])


def challenge(found: Json | None) -> Iterator[Section]:
    if found:
        rows = [
            [label, with_limits(found[kind]["loss"]), "yes" if found[kind]["established"] else "no"]
            for kind, label in _ATTEMPTS.items()
            if found[kind]
        ]
        caption = f"A plan's loss matters above {number(found['matters_above'])}. A negative loss is a gain."
        what = (
            "The first plans did little harm, so the audit tried harder in "
            f"{count(found['cases'], 'case')}, and in as many episodes, of "
            f"{count(round(found['episode_steps']), 'step')} on average."
        )
        yield Section(
            "Attempts to make it fail",
            [what],
            tables=[Table(["Attempt", "Loss [95%]", "Established"], rows, caption, prose=True)],
        )


def hunt(found: Json | None, units: Units) -> Iterator[Section]:
    if not found:
        return
    story = (
        f"A hunt tried {count(found['tried'], 'start')} that are in no other figure. In "
        f"{found['found'] or 'none'} of them, the planner's choice lost over {number(found['large'])}."
    )
    if region := found["region"]:
        story += (
            f" The worst lie {region['in_words']}. On {count(region['fresh_starts'], 'fresh start')} from "
            f"there, the loss is {with_limits(region['loss'], IN_WORDS)}, and a large "
            f"one is {'' if region['established'] else 'not '}established."
        )
    named = [each["feature"] for each in region["conditions"]] if region else []
    names = list(dict.fromkeys([*named, *(found["worst"][0]["state"] if found["worst"] else ())]))[
        :_NAMED_FEATURES
    ]
    rows = [
        [
            number(each["loss"]),
            *(number(each["state"][name]) for name in names),
            *(units.level(each["favourite"][side]) for side in ("predicted", "executed")),
            amount(len(each["prefix"])),
            str(each["seed"]),
        ]
        for each in found["worst"]
    ]
    columns = ["Loss", *names, "Chosen: predicted", "Chosen: executed", "After steps", "Reset seed"]
    yield Section(
        "The worst starts",
        [story],
        tables=[Table(columns, rows, "report.json holds their actions.")] * bool(rows),
    )
