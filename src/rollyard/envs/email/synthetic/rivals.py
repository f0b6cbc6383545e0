"""What the generator knows that helps to judge an answer: its rivals, and its true context."""

from collections.abc import Mapping
from datetime import timedelta
from itertools import combinations

from rollyard.envs.email.judging.mentions import Kind, Known, value_of
from rollyard.envs.email.synthetic import phrases
from rollyard.envs.email.synthetic.company import FIRST_DAY, Company, Project
from rollyard.envs.email.synthetic.phrases import Topic

_KINDS: Mapping[Topic, tuple[Kind, str]] = {
    phrases.BUDGET: ("money", "budget amount figure spend"),
    phrases.DEADLINE: ("date", "deadline due"),
    phrases.OFFSITE: ("city", "offsite city location where"),
    phrases.HEADCOUNT: ("count", "headcount size many"),
    phrases.LEAD: ("person", "lead leads leading leader led charge runs running heads who"),
    phrases.VENDOR: ("firm", "vendor supplier firm who"),
    phrases.EXTENSION: ("extension", "extension ext number"),
    phrases.SEAT: ("city", "based headquarters headquartered city location where"),
}
"""The kind of value that answers each topic, and the words that answers use for the topic."""


def known(company: Company, project: Project, topic: Topic, day: int) -> Known:
    """Return what is known of a question that is asked about a project on a day."""
    fact = project.facts[phrases.BY_WAY_OF.get(topic, topic)]
    stated = [each.value for each in fact.history if each.day <= day]
    values = [*filter(None, [fact.drafted, *stated])]
    if topic in phrases.BY_WAY_OF:
        values = [said.value for each in values for said in company.notices[each].history]
    days = [FIRST_DAY + timedelta(each) for each in (*fact.days, day)]
    kind, words = _KINDS[topic]
    amounts = [int(value_of(each)[0]) for each in values if kind in ("money", "count")]
    differences = [abs(one - other) for one, other in combinations(amounts, 2)]
    return Known(
        kind=kind,
        names={"person": company.people, "firm": company.firms, "city": phrases.CITIES},
        project=project.name,
        words=words.split(),
        in_thread=values,
        context=[*project.team, *map(str, (*days, *differences))],
        year=FIRST_DAY.year,
    )
