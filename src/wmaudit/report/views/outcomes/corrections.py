"""What `fix` learned: the model's errors before and after, and what the agent earned as it learned."""

from wmaudit.report.layout import Chart, Section, Table
from wmaudit.report.palette import CONTROL
from wmaudit.report.views import plots
from wmaudit.report.views.outcomes.tabulation import fraction
from wmaudit.report.views.plots import Series
from wmaudit.results.schema import FixResult, Result
from wmaudit.results.sentences import Units, fixes

_TO_RUN = """agent = wmaudit.load_agent(folder, model=model{})
act = agent.controller(action_space)
action = act(obs)  # and act.reset() before each episode"""


def learned(result: Result) -> Section:
    if not (isinstance(result, FixResult) and fixes.is_changed(result)):
        return Section("")
    found, units = result.correction, Units.of(result)
    rows = (
        {"Part": error.part, "Error before": fraction(error.before), "Error after": fraction(error.after)}
        for error in found.errors
    )
    caption = (
        "On steps that were held out of a fit. The unit is a typical step's change or, for the reward, its "
        "spread."
    )
    before, after = units.values([result.before.mean, result.after.mean]).tolist()
    series = [
        Series("while learning", units.values(found.returns), (CONTROL, "o-"), range(1, found.episodes + 1)),
        Series("before", before, plots.LEVEL),
        Series("after", after, (CONTROL, ":")),
    ]
    chart = Chart(
        "learning",
        "What it earned as it learned",
        plots.by_step(units.axis, series, xlabel="real episode"),
        "Each episode has its own start, and noise in its actions. The lines are the means of fresh cases.",
    )
    return Section("What was corrected?", fixes.described(result), chart, Table.of(rows, caption))


def deploying(result: Result) -> Section | None:
    if not (isinstance(result, FixResult) and result.verdict == "improved"):
        return None
    how = 'Give this page\'s folder as "folder", and your own model as "model". No stored code is run.'
    again = ", constraints=constraints" if result.settings.margins else ""
    return Section("Run the corrected agent", how, code=_TO_RUN.format(again))
