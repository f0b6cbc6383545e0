"""The company's names and wording. All are invented."""

from typing import NamedTuple


def _words(text: str) -> tuple[str, ...]:
    return (*text.split(),)


DOMAIN = "acme.example"
GIVEN_NAMES = _words("""Ana Ben Chloe Dev Elena Femi Grace Hugo Ines Jonas Kira Liam Maya Noah Olga
    Pavel Quinn Rosa Sam Tara Umar Vera Wei Yara Zane Aiko Boris Carla Dina Emil""")
SURNAMES = _words("""Ruiz Okafor Chen Patel Novak Berg Silva Haddad Kim Moreau Rossi Weber Singh
    Costa Ivanov Tanaka Walsh Dubois Nagy Mensah Larsen Ortiz Khan Park Meyer Lopez Sato Reed Bauer
    Diaz""")
COLOURS = _words("""Amber Blue Coral Copper Golden Green Iron Ivory Jade Red Silver White Black
    Violet""")
CREATURES = _words("""Heron Falcon Otter Badger Raven Tiger Whale Fox Lynx Crane Wolf Eagle Bear
    Moose""")
FIRMS = _words("""Norwick Halden Brava Tessel Orvane Quillon Marlix Dunmore Vantor Pellam Korvin
    Lumera Ashby Zenwick Torvald Ferris Galden Ostrem Wexley Calder""")
TRADES = _words("Freight Labs Supply Systems Metals Print Foods Optics")
CITIES = _words("""Denver Austin Boston Lisbon Oslo Madrid Dublin Vienna Toronto Seattle Chicago
    Prague Munich Zurich Osaka Sydney Nairobi Lima Porto Tallinn Atlanta Geneva Milan Warsaw""")
MONTHS = _words("""January February March April May June July August September October November
    December""")


class Topic(NamedTuple):
    """The wording for one kind of fact.

    `{it}` is what the fact is about, `{new}` its value and `{old}` the value before.
    """

    word: str
    statements: tuple[str, ...]
    corrections: tuple[str, ...]
    questions: tuple[str, ...]


BUDGET = Topic(
    "budget",
    (
        "The budget for {it} is {new}.",
        "Finance approved a budget of {new} for {it}.",
        "We settled on {new} as the {it} budget.",
    ),
    (
        "The {it} budget is {new}, not {old}.",
        "Finance changed the {it} budget from {old} to {new}.",
    ),
    (
        "What is the budget for {it}?",
        "How much can we spend on {it}?",
        "How much money was approved for {it}?",
    ),
)
DEADLINE = Topic(
    "deadline",
    (
        "The deadline for {it} is {new}.",
        "We agreed on {new} as the {it} deadline.",
        "Please note the {it} deadline of {new}.",
    ),
    (
        "The {it} deadline has moved from {old} to {new}.",
        "The deadline for {it} is {new} instead of {old}.",
    ),
    ("What is the deadline for {it}?", "When is {it} due?", "By when must {it} be finished?"),
)
OFFSITE = Topic(
    "offsite",
    (
        "The {it} offsite will be in {new}.",
        "I booked rooms in {new} for the {it} offsite.",
        "We will hold the offsite for {it} in {new}.",
    ),
    (
        "The {it} offsite has moved from {old} to {new}.",
        "The {it} offsite is in {new}, not in {old}.",
    ),
    (
        "Where is the {it} offsite?",
        "Which city hosts the offsite for {it}?",
        "Where will the {it} team meet?",
    ),
)
HEADCOUNT = Topic(
    "headcount",
    (
        "The headcount for {it} is {new}.",
        "We have a headcount of {new} on {it}.",
        "HR confirmed {new} as the {it} headcount.",
    ),
    ("The {it} headcount went from {old} to {new}.", "The {it} headcount is {new}, not {old}."),
    (
        "What is the headcount for {it}?",
        "How many people work on {it}?",
        "How large is the {it} team?",
    ),
)
LEAD = Topic(
    "lead",
    (
        "{new} will lead {it}.",
        "The lead for {it} is {new}.",
        "I asked {new} to lead {it}, and the answer was yes.",
    ),
    ("{new} will lead {it} instead of {old}.", "The {it} lead has passed from {old} to {new}."),
    ("Who leads {it}?", "Who is in charge of {it}?", "Who runs {it} now?"),
)
VENDOR = Topic(
    "vendor",
    (
        "The vendor for {it} is {new}.",
        "We signed with {new} as the {it} vendor.",
        "{new} won the bid to be our vendor on {it}.",
    ),
    (
        "We switched the {it} vendor from {old} to {new}.",
        "The vendor for {it} is {new}, not {old}.",
    ),
    ("Who is the vendor for {it}?", "Which firm supplies {it}?", "Who is our supplier on {it}?"),
)
EXTENSION = Topic(
    "extension",
    ("The extension for {it} is {new}.", "You can reach {it} on extension {new}."),
    ("The extension for {it} changed from {old} to {new}.",),
    (
        "What is the extension of the lead of {it}?",
        "What number do I dial for the person who leads {it}?",
    ),
)
"""A person's. Like `SEAT`, it is asked about by way of a project, and so takes two messages."""
SEAT = Topic(
    "office",
    ("{it} is based in {new}.", "For your records, {it} is a firm based in {new}."),
    ("{it} is now based in {new}, not in {old}.",),
    ("In which city is the vendor for {it} based?", "Where is the supplier of {it} headquartered?"),
)
OF_A_PROJECT = (BUDGET, DEADLINE, OFFSITE, HEADCOUNT, LEAD, VENDOR)
BY_WAY_OF = {EXTENSION: LEAD, SEAT: VENDOR}

ENQUIRIES = ("Any news on the {it} {word}?", "Is the {word} for {it} settled?")
DRAFTS = ("This is only a proposal, and is not agreed.", "Draft wording, not yet approved.")
THANKS = ("Thanks, noted.", "Got it.", "Good to know.", "Thank you, I will tell the others.")
FORWARDS = ("Found this older note.", "For the archive, from a while ago.")
OPENINGS = ("Hi all,", "Team,", "Hello,", "Quick update.", "Good news after a long week of calls.")
ASIDES = ("", "", "Call me if anything is unclear.", "More to follow.", "Slides are in the folder.")
SMALL_TALK = (
    ("{it} status", "Work on {it} is on track, with {number} open tickets."),
    ("{it} notes", "The {it} review ran {number} minutes over. {person} took the notes."),
    ("Travel", "I am in {city} this week, so {person} covers {it} for me."),
    ("Invoice", "{firm} sent an invoice for ${number},000. I am checking it."),
    ("Lunch", "{person} booked a table for {number}. Come along."),
    ("Reminder", "The deadline for expense claims is in {number} days, so mind your budget."),
)
