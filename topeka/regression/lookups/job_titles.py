"""Parses a free-text job title into its role, its seniority, and any status such as retired.

The seniority factors are fixed priors, because no public table has pay by seniority.

This module is embedded in the logged MLflow model (see `storage/tracking/logged_model.py`), so its
only Topeka imports are other embedded modules.
"""

import re
import unicodedata
from dataclasses import dataclass
from itertools import groupby

MAX_TITLE_LENGTH = 200  # characters; the rest is not read
RETIRED, STUDENT, INTERN, NOT_WORKING = "Retired", "Student", "Intern", "Not working"

_ABBREVIATIONS = {
    "acct": "account",
    "admin": "administrative",
    "assoc": "associate",
    "asst": "assistant",
    "atty": "attorney",
    "avp": "assistant vice president",
    "ceo": "chief executive officer",
    "cfo": "chief financial officer",
    "cio": "chief information officer",
    "ciso": "chief information security officer",
    "cmo": "chief marketing officer",
    "coo": "chief operating officer",
    "coord": "coordinator",
    "cto": "chief technology officer",
    "dept": "department",
    "dev": "developer",
    "dir": "director",
    "ea": "executive assistant",
    "eng": "engineer",
    "engr": "engineer",
    "evp": "senior vice president",
    "exec": "executive",
    "gm": "general manager",
    "hr": "human resources",
    "it": "information technology",
    "jnr": "junior",
    "jr": "junior",
    "mgmt": "management",
    "mgr": "manager",
    "mktg": "marketing",
    "mngr": "manager",
    "ops": "operations",
    "pres": "president",
    "prof": "professor",
    "qa": "quality assurance",
    "rep": "representative",
    "rn": "registered nurse",
    "snr": "senior",
    "spec": "specialist",
    "sr": "senior",
    "supv": "supervisor",
    "svp": "senior vice president",
    "swe": "software engineer",
    "vp": "vice president",
}
_CONNECTIVES = frozenset({"a", "an", "and", "for", "in", "of", "on", "or", "the", "to", "with"})
# Factors on income. These words count anywhere in a title that names a role too.
_GRADES = {"junior": 0.8, "trainee": 0.65, "apprentice": 0.65, "senior": 1.2, "i": 0.9, "1": 0.9}
_GRADES |= {"ii": 1.0, "2": 1.0, "iii": 1.1, "3": 1.1, "iv": 1.2, "4": 1.2, "v": 1.25, "5": 1.25}
_GRADES |= dict.fromkeys(["interim", "acting", "freelance"], 1.0)
# These count only directly before a role: an assistant manager, but not a physician assistant.
_PREFIXES = {"assistant": 0.8, "associate": 0.85, "deputy": 0.9, "lead": 1.2, "principal": 1.35}
# These stay in the role. The Census codes such people as the managers who report to them.
_RANKS = {"vice president": 1.35, "director": 1.15}
_RANK_PATTERN = re.compile(rf"\b(?:{'|'.join(_RANKS)})\b")
_QUALIFIERS = {"entry level": 0.75, "part time": 0.5, "seasonal": 0.5}
_QUALIFIERS |= dict.fromkeys(["full time", "self employed", "mid level"], 1.0)
# Phrases that determine the status at any position in the title. None means "no answer".
_STATUS_PHRASES: dict[str | None, str] = {
    RETIRED: "retired|retiree|pensioner|emeritus|emerita",
    INTERN: "intern|internship|extern",
    STUDENT: "undergrad|phd candidate|doctoral candidate|mba candidate|student worker"
    "|student assistant|student nurse|student teacher|student athlete"
    "|student researcher|student council|student body|student of|student in",
    NOT_WORKING: "unemployed|not working|not employed|not currently|out of work|between jobs"
    "|job seeker|jobseeker|looking for|seeking|open to work|homemaker|home maker|housewife"
    "|house wife|househusband|stay at home|sahm|full time mom|full time mum|full time dad|no job",
    None: "not to say|not applicable|not provided|not specified|no answer",
}
_STATUS_BY_PHRASE = {p: status for status, text in _STATUS_PHRASES.items() for p in text.split("|")}
# The longest phrase first, for each word that starts one.
_PHRASES_BY_FIRST_WORD = {
    word: [phrase.split() for phrase in sorted(group, key=len, reverse=True)]
    for word, group in groupby(sorted(_STATUS_BY_PHRASE | _QUALIFIERS), lambda p: p.split()[0])
}
_STUDENT_NOUNS = frozenset({"student", "undergraduate", "pupil"})  # as a segment's last word
_NO_JOB = frozenset({"mom", "mum", "mother", "dad", "father", "parent", "disabled", "volunteer"})
# Roles that override the rest of the title, such as a company or a field. O*NET data lacks them, or
# lists their words under other occupations. Each is searched for in "|segment|segment|".
_EXECUTIVE = "chief executive"
_DOMINANT_FORMS = {
    r"(?:assistant|secretary)(?: to | (?:of|for) (?:the )?(?:chief|president|vice|director)|\|"
    r"(?=.*(?:chief|president)))|(?:officer|president) (?:assistant|secretary)\|": (
        "executive assistant",
        1.0,
    ),
    r"chief(?! petty| warrant| probation)(?: \w+){1,3} officer|(?<!vice )president"
    r"|chair(?:man|woman|person)": (_EXECUTIVE, _RANKS["vice president"]),
    r"board (?:chair|member)|managing director"
    r"|\|(?:managing |general |equity |founding |senior |law )?partner\|": (_EXECUTIVE, 1.0),
    r"founder|entrepreneur\b": (_EXECUTIVE, 0.8),
    r"(?<!product )(?<!process )(?<!service )(?<!data )(?<!home )\bowner\b|proprietor"
    r"|chief of staff": (
        "general manager",
        1.0,
    ),
}
_DOMINANT_ROLES = {re.compile(form): role for form, role in _DOMINANT_FORMS.items()}
# A title with none of these needs no search.
_DOMINANT_HINT = re.compile(
    "assistant|secretary|chief|president|chair|board|managing|partner|founder|entrepreneur|owner"
    "|proprietor"
)
# What a word means if it is the whole role. An associate may work in a shop or in a law firm.
_BARE_ROLES: dict[tuple[str, ...], tuple[str, ...]] = {
    ("assistant",): ("administrative", "assistant"),
    ("associate",): (),
    ("consultant",): ("management", "consultant"),
    ("director",): ("director", "operation"),
    ("pm",): (),
}
_NO_ROLE = re.compile(
    r"(?:mrs?|ms|miss|mx|dr|sir|na|n a|none|no|yes|nil|null|other|test|testing|unknown|private|self"
    r"|me|customer|client|user|member|employee|employed|staff|worker|work|working|job|title"
    r"|job title|professional|freelancer?|personal|individual|home|senior|junior|various)"
    r"|(?:former|ex|aspiring|future) .*"
)
# What follows names an employer.
_SUFFIX = re.compile(r" (?<!stay )at .*|@.*")
_SEPARATORS = re.compile(r"[,;:/|()\[\]&]| (?:[-–—]+|and) ")
_IGNORED_MARKS = re.compile(r"[\u0300-\u036f'’]|\.(?<=\w\.)(?=\w\b)")  # é, nurse's and Ph.D.
_TITLE_WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True, slots=True)
class ParsedTitle:
    role: tuple[str, ...] = ()  # singular words, without seniority and connectives
    seniority_factor: float = 1.0  # on the income of the role
    status: str | None = None  # such as RETIRED, in place of a role
    is_replaced: bool = False  # whether a rule supplied the role, in place of the title's words

    @property
    def income_factor(self) -> float:
        """The factor on the role's income, from its seniority and any rank such as director."""
        rank = _RANK_PATTERN.search(" ".join(self.role))
        return self.seniority_factor * (_RANKS[rank[0]] if rank else 1)


def parse_title(title: str) -> ParsedTitle:
    """Parse `title` into a role and a seniority factor, or into a status such as retired.

    The result has neither a role nor a status if `title` names no job, as "n/a" and "employee" do.
    """
    segments = _split_segments(title)
    if not segments or _NO_ROLE.fullmatch(" ".join(segments)):
        return ParsedTitle()
    role, factors = list[str](), [1.0]
    for segment in segments:
        tokens = _join_phrases(segment.split())
        if phrase := next(filter(_STATUS_BY_PHRASE.__contains__, tokens), None):
            return ParsedTitle(status=_STATUS_BY_PHRASE[phrase])
        if tokens[-1] in _STUDENT_NOUNS and _CONNECTIVES.isdisjoint(tokens):
            return ParsedTitle(status=STUDENT)
        role += _extract_role(tokens, factors)
    if dominant_role := _find_dominant_role(f"|{'|'.join(segments)}|"):
        return dominant_role
    if len(role) == 1 and role[0] in _NO_JOB:
        return ParsedTitle(status=NOT_WORKING)
    distinct_words = tuple(dict.fromkeys(role))
    # At most one word raises the income and one lowers it, however many the title has.
    factor = min(factors) * max(factors)
    return ParsedTitle(
        _BARE_ROLES.get(distinct_words, distinct_words), factor, None, distinct_words in _BARE_ROLES
    )


def _find_dominant_role(text: str) -> ParsedTitle | None:
    """Return a role that overrides the rest of a title, such as chief executive, or None.

    `text` has the title's lower-case segments in the form "|segment|segment|".
    """
    for pattern, (role, factor) in _DOMINANT_ROLES.items() if _DOMINANT_HINT.search(text) else ():
        if pattern.search(text):
            return ParsedTitle(tuple(role.split()), factor, is_replaced=True)
    return None


def _split_segments(title: str) -> list[str]:
    """Split `title` at separators such as commas and slashes, and return the non-empty parts.

    They are in lower case, with abbreviations expanded. An employer after "at" or "@" is removed.
    """
    text = title[:MAX_TITLE_LENGTH].casefold().strip()
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text)
    text = _SUFFIX.sub("", _IGNORED_MARKS.sub("", text))
    segments = (
        " ".join([_ABBREVIATIONS.get(word, word) for word in _TITLE_WORD.findall(part)])
        for part in _SEPARATORS.split(text)
    )
    return [segment.replace("head of ", "director of ") for segment in segments if segment]


def _join_phrases(words: list[str]) -> list[str]:
    """Return `words` with each known phrase, such as "part time" or "out of work", as one token."""
    if _PHRASES_BY_FIRST_WORD.keys().isdisjoint(words):
        return words
    tokens, index = [], 0
    while index < len(words):
        phrases = _PHRASES_BY_FIRST_WORD.get(words[index], ())
        length = next((len(p) for p in phrases if words[index : index + len(p)] == p), 1)
        tokens.append(" ".join(words[index : index + length]))
        index += length
    return tokens


def _extract_role(tokens: list[str], factors: list[float]) -> list[str]:
    """Return the `tokens` that name the role, in the singular and without connectives such as "of".

    The income factor of each seniority word or qualifier, such as "senior" or "part time", is
    appended to `factors` instead.
    """
    role = []
    for token, next_token in zip(tokens, [*tokens[1:], "of"], strict=True):
        if factor := _GRADES.get(token) or _QUALIFIERS.get(token):
            factors.append(factor)
        elif token in _PREFIXES and next_token not in _CONNECTIVES and next_token not in _GRADES:
            factors.append(_PREFIXES[token])
        elif token not in _CONNECTIVES:
            role.append(_singularise_noun(token))
    return role


def _singularise_noun(word: str) -> str:
    """Return the singular of the English noun `word`, by its suffix."""
    if len(word) < 4 or not word.endswith("s") or word.endswith(("ss", "us", "is", "sales")):
        return word
    if word.endswith(("sses", "ches")):
        return word[:-2]
    return f"{word[:-3]}y" if word.endswith("ies") else word[:-1]
