"""Every sentence that is said of a result. `table` lists them."""

from wmaudit.results.sentences.agents import marked_step, what_happened
from wmaudit.results.sentences.cards import Answer, Meter, answer, problem, subject
from wmaudit.results.sentences.choices import TESTS
from wmaudit.results.sentences.gaps import BOUNDS
from wmaudit.results.sentences.logs import assumptions
from wmaudit.results.sentences.methods import PROBES, paragraph
from wmaudit.results.sentences.phrases import Units, roles
from wmaudit.results.sentences.scores import choosing
from wmaudit.results.sentences.table import report_of, said_of
from wmaudit.results.sentences.verdicts import conditions

__all__ = [
    "BOUNDS",
    "PROBES",
    "TESTS",
    "Answer",
    "Meter",
    "Units",
    "answer",
    "assumptions",
    "choosing",
    "conditions",
    "marked_step",
    "paragraph",
    "problem",
    "report_of",
    "roles",
    "said_of",
    "subject",
    "what_happened",
]
